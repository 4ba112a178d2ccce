-- Times are nanoseconds since the epoch. Ids are lower-case hex. Unknown is NULL.

CREATE TABLE stored_spans (
    trace_id VARCHAR NOT NULL,
    span_id VARCHAR NOT NULL,
    parent_span_id VARCHAR,
    run_id VARCHAR,               -- NULL outside any run
    name VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,        -- a span that repeats another's call is 'other'
    subject VARCHAR,              -- the bare name of the crew, method, task, agent, tool or model
    status VARCHAR NOT NULL,      -- ok, error, skipped, or incomplete when it never ended
    error VARCHAR,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT,
    agent VARCHAR,                -- the nearest enclosing one, or the span's own
    task VARCHAR,
    lineage VARCHAR NOT NULL,     -- JSON [[kind, subject], ...]: the crews, flows, methods, tasks
                                  -- and agents around this span, outermost first, itself included
    step INTEGER,                 -- the number of the nearest enclosing step, or the span's own
    retry BOOLEAN NOT NULL,
    route VARCHAR,

    model VARCHAR,                -- the version that answered, or else the one asked for
    input_tokens BIGINT,          -- counted once: summing a run's spans gives its total
    output_tokens BIGINT,
    cached_tokens BIGINT,
    reasoning_tokens BIGINT,
    cost_usd DOUBLE,
    refused BOOLEAN NOT NULL,     -- a failed model call that was not billed

    outcome VARCHAR,              -- NULL for a tool call that never ended
    executions INTEGER,
    delegation BOOLEAN NOT NULL,
    arguments VARCHAR,            -- valid JSON
    arguments_digest BIGINT,      -- equal for equal parsed arguments; NULL when absent or cut
    arguments_cut BOOLEAN NOT NULL,

    output VARCHAR,               -- a tool's result, or what a task, agent, method or crew gave
    output_cut BOOLEAN NOT NULL
);

CREATE TABLE stored_runs (
    run_id VARCHAR NOT NULL,
    trace_id VARCHAR NOT NULL,
    root_span_id VARCHAR,         -- NULL when the top span has not arrived
    name VARCHAR,
    case_id VARCHAR,
    experiment VARCHAR,
    status VARCHAR NOT NULL,      -- ok, error, or incomplete: not ended, or spans are missing
    error VARCHAR,
    start_ns BIGINT NOT NULL,
    end_ns BIGINT NOT NULL,       -- for an incomplete run, the last moment it was seen
    input_tokens BIGINT,          -- totals add up the known values
    output_tokens BIGINT,
    cost_usd DOUBLE,
    usage_complete BOOLEAN NOT NULL,  -- every billed model call has its tokens
    cost_complete BOOLEAN NOT NULL,   -- and its price
    tools_complete BOOLEAN NOT NULL,  -- false when tool calls may have gone unrecorded
    llm_complete BOOLEAN NOT NULL,    -- false when model calls may have gone unrecorded
    llm_calls INTEGER NOT NULL,
    tool_calls INTEGER NOT NULL,
    steps INTEGER,                -- NULL when the source records no steps
    inputs VARCHAR,               -- JSON
    inputs_cut BOOLEAN NOT NULL,
    output VARCHAR,
    output_cut BOOLEAN NOT NULL,
    state VARCHAR,                -- JSON: the outermost Flow's final state
    state_cut BOOLEAN NOT NULL,
    git_commit VARCHAR,
    definition_digest VARCHAR
);

CREATE TABLE stored_definitions (
    digest VARCHAR NOT NULL,
    definition VARCHAR NOT NULL   -- JSON array: each distinct definition kicked off in a run
);
