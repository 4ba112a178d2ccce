ALTER TABLE stored_spans ADD COLUMN IF NOT EXISTS
    alias Nullable(String) CODEC(ZSTD);
ALTER TABLE stored_spans ADD COLUMN IF NOT EXISTS
    hosted UInt8 CODEC(ZSTD);
-- Every writer gives this column, so the default is worked out only for rows that were here before.
ALTER TABLE stored_spans ADD COLUMN IF NOT EXISTS
    finish_reason Nullable(String) DEFAULT multiIf(
        kind != 'llm' OR NOT match(attributes, 'finish_reasons?":[\\[\\\\" ]*\\w'), NULL,
        match(attributes, '(?i)finish_reasons?":[\\[\\\\" ]*(length|max_|model_)'), 'length',
        match(attributes, '(?i)finish_reasons?":[\\[\\\\" ]*(content.filter|guardrail|refusal|safety|recitation|blocklist|prohibited|spii|image_safety)'), 'content_filter',
        'stop') CODEC(ZSTD);
ALTER TABLE stored_spans ADD COLUMN IF NOT EXISTS
    embedding_tokens Nullable(Int64) CODEC(ZSTD);
ALTER TABLE stored_runs ADD COLUMN IF NOT EXISTS
    unseen String CODEC(ZSTD);
