-- dlock's tables for exactly-once transactions on SQLite, version 1. Times are seconds since 1970.
CREATE TABLE IF NOT EXISTS dlock_versions (name text PRIMARY KEY, version integer NOT NULL);

-- One row for each key whose work has committed.
CREATE TABLE dlock_records (
    id blob NOT NULL PRIMARY KEY,
    fingerprint blob NOT NULL,
    reply blob NOT NULL,
    key blob NOT NULL,
    route blob NOT NULL,
    runner blob NOT NULL,
    started_ms integer NOT NULL,
    expires_at real NOT NULL
);
CREATE INDEX dlock_records_by_expiry ON dlock_records (expires_at);

-- The last token under which a transaction was used, for each lock.
CREATE TABLE dlock_fences (
    name blob PRIMARY KEY,
    token integer NOT NULL,
    raised_at real NOT NULL,
    expires_at real NOT NULL
) WITHOUT ROWID;
CREATE INDEX dlock_fences_by_expiry ON dlock_fences (expires_at);

INSERT INTO dlock_versions VALUES ('transactions', 1);
