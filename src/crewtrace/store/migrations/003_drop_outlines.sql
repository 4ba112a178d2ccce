-- Both were worked out from the run's tool calls, and nothing reads them.
ALTER TABLE stored_runs DROP COLUMN outline;
ALTER TABLE stored_runs DROP COLUMN outline_digest;
