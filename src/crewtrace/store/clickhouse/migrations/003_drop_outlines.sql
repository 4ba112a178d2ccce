ALTER TABLE stored_runs DROP COLUMN IF EXISTS outline;
ALTER TABLE stored_runs DROP COLUMN IF EXISTS outline_digest;
