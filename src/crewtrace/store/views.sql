-- The public face of the store, made anew after every migration. Times are UTC.
-- A span on the second day of 1970 has no known time, only its place in the order.

CREATE OR REPLACE VIEW runs AS
SELECT
    run_id, trace_id, name, case_id, experiment, status,
    make_timestamp(start_ns // 1000) AS start_time,
    (CASE WHEN dead_ns > epoch_ns(now()) THEN greatest(end_ns, epoch_ns(now()))
        WHEN start_ns // 86400000000000 != 1 THEN end_ns END
        - start_ns) / 1e9 AS duration_s,
    input_tokens, output_tokens, cached_tokens, reasoning_tokens, cost_usd,
    usage_complete, cost_complete, llm_calls, tool_calls, steps,
    inputs, output, state, error, git_commit, definition,
    tools_complete, llm_complete, nullif(unseen, '') AS unseen,
    user_id, session_id, metadata, first_run_id,
    paused AND coalesce(resumed_ns <= start_ns, TRUE) AS waiting,
    CASE WHEN dead_ns <= epoch_ns(now()) THEN 'dead' WHEN stuck THEN 'stuck'
        WHEN dead_ns IS NOT NULL THEN 'running' END AS liveness,
    current_step,
    make_timestamp(CASE WHEN status = 'incomplete' THEN end_ns // 1000 END) AS last_heard
FROM stored_runs
LEFT JOIN stored_definitions ON digest = definition_digest
LEFT JOIN (
    SELECT first_run_id AS resumed_id, max(start_ns) AS resumed_ns
    FROM stored_runs WHERE first_run_id IS NOT NULL GROUP BY first_run_id
) resumed ON resumed_id = coalesce(first_run_id, run_id);

CREATE OR REPLACE VIEW sessions AS
SELECT
    session_id,
    arg_min(user_id, start_ns) FILTER (user_id IS NOT NULL) AS user_id,
    count(*) AS runs,
    make_timestamp(min(start_ns) // 1000) AS start_time,
    make_timestamp(max(end_ns) // 1000) AS end_time,
    CASE WHEN min(start_ns) // 86400000000000 != 1 THEN (max(end_ns) - min(start_ns)) / 1e9 END
        AS duration_s,
    CAST(sum(input_tokens) AS BIGINT) AS input_tokens,
    CAST(sum(output_tokens) AS BIGINT) AS output_tokens,
    sum(cost_usd) AS cost_usd,
    bool_and(usage_complete) AS usage_complete,
    bool_and(cost_complete) AS cost_complete
FROM stored_runs
WHERE session_id IS NOT NULL
GROUP BY session_id;

CREATE OR REPLACE VIEW spans AS
SELECT
    run_id, trace_id, span_id, parent_span_id, name, kind, subject, status,
    make_timestamp(start_ns // 1000) AS start_time,
    make_timestamp(end_ns // 1000) AS end_time,
    CASE WHEN start_ns // 86400000000000 != 1 THEN (end_ns - start_ns) / 1e9 END AS duration_s,
    agent, task, step, route, error, output, outer_span_id,
    attributes::JSON AS attributes,
    extras::JSON -> '$.events' AS events,
    origin::JSON -> '$.resource' AS resource
FROM stored_spans;

CREATE OR REPLACE VIEW llm_calls AS
SELECT
    run_id, span_id,
    make_timestamp(start_ns // 1000) AS start_time,
    CASE WHEN start_ns // 86400000000000 != 1 THEN (end_ns - start_ns) / 1e9 END AS duration_s,
    agent, task, step, provider, model, status, error,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd,
    system_instructions, input_messages, output_messages,
    json_exists(attributes, '$."crewtrace.replayed"') AS replayed,
    finish_reason
FROM stored_spans
WHERE kind = 'llm';

CREATE OR REPLACE VIEW embedding_calls AS
SELECT
    run_id, span_id,
    make_timestamp(start_ns // 1000) AS start_time,
    CASE WHEN start_ns // 86400000000000 != 1 THEN (end_ns - start_ns) / 1e9 END AS duration_s,
    agent, task, provider, model, status, error, embedding_tokens AS tokens, cost_usd,
    json_exists(attributes, '$."crewtrace.replayed"') AS replayed
FROM stored_spans
WHERE kind = 'embedding';

CREATE OR REPLACE VIEW tool_calls AS
SELECT
    run_id, span_id,
    make_timestamp(start_ns // 1000) AS start_time,
    CASE WHEN start_ns // 86400000000000 != 1 THEN (end_ns - start_ns) / 1e9 END AS duration_s,
    agent, task, step, subject AS tool, arguments, output AS result,
    outcome, executions, delegation, error,
    json_exists(attributes, '$."crewtrace.tool.mocked"') AS mocked,
    json_exists(attributes, '$."crewtrace.replayed"') AS replayed,
    coalesce(json_extract_string(attributes, '$."crewtrace.tool.typed_arguments"'), arguments)
        AS typed_arguments,
    json_extract_string(attributes, '$."crewtrace.tool.server"') AS server,
    alias, hosted, cost_usd
FROM stored_spans
WHERE kind = 'tool';

CREATE OR REPLACE VIEW scores AS
SELECT
    run_id, nullif(span_id, '') AS span_id,
    CASE WHEN kind IN ('crew', 'flow') THEN subject END AS crew,
    CASE WHEN kind = 'task' THEN subject END AS task,
    CASE WHEN kind = 'agent' THEN subject END AS agent,
    name, value, source, nullif(scorer, '') AS scorer, reason,
    make_timestamp(scored_ns // 1000) AS scored_at
FROM stored_scores;

CREATE OR REPLACE VIEW verdicts AS
SELECT
    run_id, trace_id, rule, severity, verdict, span_id, message,
    make_timestamp(checked_ns // 1000) AS checked_at
FROM stored_verdicts;
