ALTER TABLE stored_runs ADD COLUMN user_id VARCHAR;
ALTER TABLE stored_runs ADD COLUMN session_id VARCHAR;
ALTER TABLE stored_runs ADD COLUMN session_digest BIGINT;
-- A JSON object.
ALTER TABLE stored_runs ADD COLUMN metadata VARCHAR;
-- It stopped to wait for a person.
ALTER TABLE stored_runs ADD COLUMN paused BOOLEAN DEFAULT FALSE;
-- Of a run that resumes a pause or restores a checkpoint: the run that the work began in.
ALTER TABLE stored_runs ADD COLUMN first_run_id VARCHAR;

-- When each session began, as the least of its rows. It outlives the runs, to show that some are gone.
CREATE TABLE stored_sessions (
    session_digest BIGINT NOT NULL,
    first_ns BIGINT NOT NULL
);

-- A checksum of the scores that people had given the run by then.
ALTER TABLE stored_checks ADD COLUMN scores BIGINT DEFAULT 0;

-- A digest of the id of each run and trace that was erased. What arrives for one later is left out.
CREATE TABLE stored_erased (
    digest VARCHAR NOT NULL,
    erased_ns BIGINT NOT NULL
);

-- While a run's top span is open: its newest open span, with the task, agent and step around it.
ALTER TABLE stored_runs ADD COLUMN current_step VARCHAR;
-- The rest are set while it has a heartbeat too. Its end_ns is then when it was last heard from.
-- When a span last started or ended.
ALTER TABLE stored_runs ADD COLUMN progress_ns BIGINT;
-- From then on it counts as dead.
ALTER TABLE stored_runs ADD COLUMN dead_ns BIGINT;
-- Its heartbeats have gone on for too long with no progress.
ALTER TABLE stored_runs ADD COLUMN stuck BOOLEAN DEFAULT FALSE;
ALTER TABLE stored_runs ADD COLUMN process VARCHAR;
