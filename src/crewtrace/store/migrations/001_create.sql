-- Times are nanoseconds since the epoch. Ids are lower-case hex. Unknown is NULL.

CREATE TABLE stored_schema (version INTEGER NOT NULL);

CREATE TABLE stored_spans (
    trace_id VARCHAR NOT NULL,
    span_id VARCHAR NOT NULL,
    parent_span_id VARCHAR,       -- NULL at a run's top span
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
    arguments VARCHAR USING COMPRESSION zstd,  -- valid JSON
    arguments_digest BIGINT,      -- equal for equal parsed arguments; NULL when absent or cut
    arguments_cut BOOLEAN NOT NULL,

    output VARCHAR USING COMPRESSION zstd,  -- a tool's result, or what a task, agent, method or crew gave
    output_cut BOOLEAN NOT NULL,

    provider VARCHAR,
    cache_write_tokens BIGINT,

    -- The rest of the span as it was sent. An attribute with a column of its own is kept only there.
    outer_span_id VARCHAR,        -- the parent of a run's top span
    span_kind INTEGER NOT NULL,   -- OTLP's numbers
    status_code INTEGER NOT NULL,
    status_message VARCHAR,
    attributes VARCHAR NOT NULL USING COMPRESSION zstd,  -- JSON object
    input_messages VARCHAR USING COMPRESSION zstd,
    output_messages VARCHAR USING COMPRESSION zstd,
    system_instructions VARCHAR USING COMPRESSION zstd,
    arguments_key VARCHAR,        -- the attribute that `arguments` was moved from
    output_key VARCHAR,
    definition_digest VARCHAR,    -- of an array that holds this span's definition alone
    extras VARCHAR USING COMPRESSION zstd,  -- JSON: events, links, trace state, flags, dropped counts
    origin VARCHAR NOT NULL USING COMPRESSION zstd  -- JSON: resource and scope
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
    definition_digest VARCHAR,
    first_ns BIGINT NOT NULL,     -- every span of the run starts in this range; filter on it,
    last_ns BIGINT NOT NULL,      -- and DuckDB skips the rest of a large store
    spans INTEGER NOT NULL,
    cached_tokens BIGINT,
    reasoning_tokens BIGINT,
    outline VARCHAR NOT NULL,     -- JSON: its tool calls in brief, which most runs have in common
    outline_digest BIGINT NOT NULL
);

-- Where to look for a trace's earlier spans when more arrive.
CREATE TABLE stored_traces (
    trace_id VARCHAR NOT NULL,
    first_ns BIGINT NOT NULL,
    last_ns BIGINT NOT NULL,
    changed_ns BIGINT NOT NULL    -- when it last gained a span; /metrics reads on from where it was
);

-- Spool files that held frames which could not be read.
CREATE TABLE stored_damage (
    file VARCHAR NOT NULL,
    frames INTEGER NOT NULL,
    bytes BIGINT NOT NULL,
    found_ns BIGINT NOT NULL
);

CREATE TABLE stored_definitions (
    digest VARCHAR NOT NULL,
    definition VARCHAR NOT NULL   -- JSON array: each distinct definition kicked off in a run
);

-- One row for each run, kind, subject, span_id, name, source and scorer.
CREATE TABLE stored_scores (
    run_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,        -- 'run', or the kind of span that was scored
    subject VARCHAR NOT NULL,     -- that span's name; '' for a whole run
    span_id VARCHAR NOT NULL,     -- '' unless it is about one execution of the subject
    name VARCHAR NOT NULL,
    source VARCHAR NOT NULL,      -- person or model
    scorer VARCHAR NOT NULL,      -- '' for a person who gave no name
    value DOUBLE NOT NULL,        -- yes is 1 and no is 0
    reason VARCHAR,
    scored_ns BIGINT NOT NULL
);

-- What the sidecar's live check found: one row for each run and rule that applied to it.
CREATE TABLE stored_verdicts (
    run_id VARCHAR NOT NULL,
    trace_id VARCHAR NOT NULL,
    rule VARCHAR NOT NULL,
    severity VARCHAR NOT NULL,    -- error or warn
    verdict VARCHAR NOT NULL,     -- pass, fail or undecided
    span_id VARCHAR,              -- the first offending span
    message VARCHAR,
    checked_ns BIGINT NOT NULL
);

-- Each run that the live check has judged, as it was then. One that differs is judged again.
CREATE TABLE stored_checks (
    run_id VARCHAR NOT NULL,
    spans INTEGER NOT NULL,
    status VARCHAR NOT NULL,
    end_ns BIGINT NOT NULL
);
