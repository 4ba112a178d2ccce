ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    user_id Nullable(String) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    session_id Nullable(String) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    session_digest Nullable(Int64) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    metadata Nullable(String) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    paused UInt8 CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    first_run_id Nullable(String) CODEC(ZSTD);
-- It has no TTL, since it is there to show that a session's first runs have expired.
CREATE TABLE IF NOT EXISTS stored_sessions (
    session_digest Int64 CODEC(ZSTD),
    first_ns SimpleAggregateFunction(min, Int64) CODEC(ZSTD)
) ENGINE = AggregatingMergeTree() ORDER BY session_digest;
ALTER TABLE stored_checks ADD COLUMN IF NOT EXISTS
    scores Int64 CODEC(ZSTD);
CREATE TABLE IF NOT EXISTS stored_erased (
    digest String,
    erased_ns Int64 CODEC(ZSTD),
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)) CODEC(ZSTD),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY digest;
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    current_step Nullable(String) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    progress_ns Nullable(Int64) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    dead_ns Nullable(Int64) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    stuck UInt8 CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    process Nullable(String) CODEC(ZSTD);
