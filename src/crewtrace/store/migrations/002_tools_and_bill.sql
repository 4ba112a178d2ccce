-- Another name that rules know a tool by, such as CrewAI's prefixed one for an MCP tool.
ALTER TABLE stored_spans ADD COLUMN alias VARCHAR;
-- A tool that the model's provider ran. It has a cost_usd of its own.
ALTER TABLE stored_spans ADD COLUMN hosted BOOLEAN DEFAULT FALSE;
-- Why a model's reply ended: length, content_filter, or stop for any ordinary end.
ALTER TABLE stored_spans ADD COLUMN finish_reason VARCHAR;
-- Of a span of the kind 'embedding'. They are in no token total, but its cost_usd is in the run's.
ALTER TABLE stored_spans ADD COLUMN embedding_tokens BIGINT;
-- The kinds of span that capture may have missed, with spaces between them.
ALTER TABLE stored_runs ADD COLUMN unseen VARCHAR DEFAULT '';

UPDATE stored_spans SET finish_reason = CASE
    WHEN regexp_matches(attributes, '(?i)finish_reasons?":[\[\\" ]*(length|max_|model_)') THEN 'length'
    WHEN regexp_matches(attributes, '(?i)finish_reasons?":[\[\\" ]*(content.filter|guardrail|refusal|safety|recitation|blocklist|prohibited|spii|image_safety)') THEN 'content_filter'
    ELSE 'stop' END
WHERE kind = 'llm' AND regexp_matches(attributes, 'finish_reasons?":[\[\\" ]*\w');
