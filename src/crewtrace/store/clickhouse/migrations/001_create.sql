-- The columns are those of the DuckDB store, where they are described.
-- Of the rows with one key, that with the highest row_version counts, unless it is row_deleted.
-- Every statement can be run again, and by several processes at once.
-- A cluster shards each table by its first column.

CREATE TABLE IF NOT EXISTS stored_settings (
    name String,                  -- version, cluster, keep_ns
    value String,
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY name;

-- By the hour, so that a time range skips the rest; then by trace, whose prompts repeat each other.
CREATE TABLE IF NOT EXISTS stored_spans (
    trace_id String CODEC(ZSTD),
    span_id String CODEC(ZSTD),
    parent_span_id Nullable(String) CODEC(ZSTD),
    run_id Nullable(String) CODEC(ZSTD),
    name String CODEC(ZSTD),
    kind String CODEC(ZSTD),
    subject Nullable(String) CODEC(ZSTD),
    status String CODEC(ZSTD),
    error Nullable(String) CODEC(ZSTD),
    start_ns Int64 CODEC(Delta, ZSTD),
    end_ns Nullable(Int64) CODEC(Delta, ZSTD),
    agent Nullable(String) CODEC(ZSTD),
    task Nullable(String) CODEC(ZSTD),
    lineage String CODEC(ZSTD),
    step Nullable(Int64) CODEC(ZSTD),
    retry UInt8 CODEC(ZSTD),
    route Nullable(String) CODEC(ZSTD),
    model Nullable(String) CODEC(ZSTD),
    input_tokens Nullable(Int64) CODEC(ZSTD),
    output_tokens Nullable(Int64) CODEC(ZSTD),
    cached_tokens Nullable(Int64) CODEC(ZSTD),
    reasoning_tokens Nullable(Int64) CODEC(ZSTD),
    cost_usd Nullable(Float64) CODEC(ZSTD),
    refused UInt8 CODEC(ZSTD),
    outcome Nullable(String) CODEC(ZSTD),
    executions Nullable(Int64) CODEC(ZSTD),
    delegation UInt8 CODEC(ZSTD),
    arguments Nullable(String) CODEC(ZSTD(3)),
    arguments_digest Nullable(Int64) CODEC(ZSTD),
    arguments_cut UInt8 CODEC(ZSTD),
    output Nullable(String) CODEC(ZSTD(3)),
    output_cut UInt8 CODEC(ZSTD),
    provider Nullable(String) CODEC(ZSTD),
    cache_write_tokens Nullable(Int64) CODEC(ZSTD),
    outer_span_id Nullable(String) CODEC(ZSTD),
    span_kind Int64 CODEC(ZSTD),
    status_code Int64 CODEC(ZSTD),
    status_message Nullable(String) CODEC(ZSTD),
    attributes String CODEC(ZSTD(3)),
    input_messages Nullable(String) CODEC(ZSTD(3)),
    output_messages Nullable(String) CODEC(ZSTD(3)),
    system_instructions Nullable(String) CODEC(ZSTD(3)),
    arguments_key Nullable(String) CODEC(ZSTD),
    output_key Nullable(String) CODEC(ZSTD),
    definition_digest Nullable(String) CODEC(ZSTD),
    extras Nullable(String) CODEC(ZSTD(3)),
    origin String CODEC(ZSTD(3)),
    row_version UInt128 CODEC(ZSTD),
    row_deleted UInt8 CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(row_version, row_deleted)
PARTITION BY intDiv(start_ns, 86400000000000)
ORDER BY (intDiv(start_ns, 3600000000000), trace_id, span_id)
SETTINGS index_granularity = 1024;

-- Not by time, since a run's start moves as its earlier spans arrive.
CREATE TABLE IF NOT EXISTS stored_runs (
    trace_id String CODEC(ZSTD),
    run_id String CODEC(ZSTD),
    root_span_id Nullable(String) CODEC(ZSTD),
    name Nullable(String) CODEC(ZSTD),
    case_id Nullable(String) CODEC(ZSTD),
    experiment Nullable(String) CODEC(ZSTD),
    status String CODEC(ZSTD),
    error Nullable(String) CODEC(ZSTD),
    start_ns Int64 CODEC(ZSTD),
    end_ns Int64 CODEC(ZSTD),
    input_tokens Nullable(Int64) CODEC(ZSTD),
    output_tokens Nullable(Int64) CODEC(ZSTD),
    cost_usd Nullable(Float64) CODEC(ZSTD),
    usage_complete UInt8 CODEC(ZSTD),
    cost_complete UInt8 CODEC(ZSTD),
    tools_complete UInt8 CODEC(ZSTD),
    llm_complete UInt8 CODEC(ZSTD),
    llm_calls Int64 CODEC(ZSTD),
    tool_calls Int64 CODEC(ZSTD),
    steps Nullable(Int64) CODEC(ZSTD),
    inputs Nullable(String) CODEC(ZSTD(3)),
    inputs_cut UInt8 CODEC(ZSTD),
    output Nullable(String) CODEC(ZSTD(3)),
    output_cut UInt8 CODEC(ZSTD),
    state Nullable(String) CODEC(ZSTD(3)),
    state_cut UInt8 CODEC(ZSTD),
    git_commit Nullable(String) CODEC(ZSTD),
    definition_digest Nullable(String) CODEC(ZSTD),
    first_ns Int64 CODEC(ZSTD),
    last_ns Int64 CODEC(ZSTD),
    spans Int64 CODEC(ZSTD),
    cached_tokens Nullable(Int64) CODEC(ZSTD),
    reasoning_tokens Nullable(Int64) CODEC(ZSTD),
    outline String CODEC(ZSTD),
    outline_digest Int64 CODEC(ZSTD),
    row_version UInt128 CODEC(ZSTD),
    row_deleted UInt8 CODEC(ZSTD)
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY (trace_id, run_id)
SETTINGS index_granularity = 256;

CREATE TABLE IF NOT EXISTS stored_traces (
    trace_id String CODEC(ZSTD),
    first_ns SimpleAggregateFunction(min, Int64) CODEC(ZSTD),
    last_ns SimpleAggregateFunction(max, Int64) CODEC(ZSTD),
    changed_ns SimpleAggregateFunction(max, Int64) DEFAULT toUnixTimestamp64Nano(now64(9))
) ENGINE = AggregatingMergeTree() ORDER BY trace_id
SETTINGS index_granularity = 256;

CREATE TABLE IF NOT EXISTS stored_damage (
    file String,
    frames Int64,
    bytes Int64,
    found_ns Int64,
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY file;

CREATE TABLE IF NOT EXISTS stored_definitions (
    digest String,
    definition String CODEC(ZSTD(3)),
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY digest;

CREATE TABLE IF NOT EXISTS stored_scores (
    run_id String,
    kind String,
    subject String,
    span_id String,
    name String,
    source String,
    scorer String,
    value Float64,
    reason Nullable(String) CODEC(ZSTD),
    scored_ns Int64,
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted)
ORDER BY (run_id, kind, subject, span_id, name, source, scorer);

CREATE TABLE IF NOT EXISTS stored_verdicts (
    trace_id String CODEC(ZSTD),
    run_id String CODEC(ZSTD),
    rule String CODEC(ZSTD),
    severity String CODEC(ZSTD),
    verdict String CODEC(ZSTD),
    span_id Nullable(String) CODEC(ZSTD),
    message Nullable(String) CODEC(ZSTD),
    checked_ns Int64 CODEC(ZSTD),
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)) CODEC(ZSTD),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY (run_id, rule);

CREATE TABLE IF NOT EXISTS stored_checks (
    run_id String CODEC(ZSTD),
    spans Int64 CODEC(ZSTD),
    status String CODEC(ZSTD),
    end_ns Int64 CODEC(ZSTD),
    row_version UInt64 DEFAULT toUnixTimestamp64Nano(now64(9)) CODEC(ZSTD),
    row_deleted UInt8
) ENGINE = ReplacingMergeTree(row_version, row_deleted) ORDER BY run_id;
