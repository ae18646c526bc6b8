-- dlock's tables for exactly-once transactions on PostgreSQL, version 1.
CREATE TABLE IF NOT EXISTS dlock_versions (name text PRIMARY KEY, version integer NOT NULL);

-- One row for each key whose work has committed. Text is kept as UTF-8 bytes, since `text` refuses NUL.
CREATE TABLE dlock_records (
    id bytea PRIMARY KEY,
    fingerprint bytea NOT NULL,
    reply bytea NOT NULL,
    key bytea NOT NULL,
    route bytea NOT NULL,
    runner bytea NOT NULL,
    started_ms bigint NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX dlock_records_by_expiry ON dlock_records (expires_at);

-- The last token under which a transaction was used, for each lock.
CREATE TABLE dlock_fences (
    name bytea PRIMARY KEY,
    token bigint NOT NULL,
    raised_at timestamptz NOT NULL,
    -- Changes once an hour, so that a busy lock does not write to the indexes.
    expires_at timestamptz NOT NULL
);
CREATE INDEX dlock_fences_by_expiry ON dlock_fences (expires_at);

INSERT INTO dlock_versions VALUES ('transactions', 1);
