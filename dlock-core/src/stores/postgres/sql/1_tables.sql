-- The tables of dlock's PostgreSQL store. Times are read from the server's clock, never from a client's.

CREATE TABLE IF NOT EXISTS dlock_versions (name text PRIMARY KEY, version integer NOT NULL);

CREATE SEQUENCE dlock_tokens;

-- Which server the locks were last kept on. It has one row.
CREATE TABLE dlock_server (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
  history text,                 -- the cluster's identifier and its timeline
  started timestamptz,          -- the start of the server's process
  is_durable boolean,           -- whether that process syncs its commits to disk
  epoch bigint,                 -- when commits may last have been lost, in microseconds
  paused_until timestamptz      -- nothing is granted before this
);
INSERT INTO dlock_server DEFAULT VALUES;

-- One row for each connection of a Locker that has been used in the last minute.
CREATE TABLE dlock_clients (
  id bigint PRIMARY KEY,
  generation bigint NOT NULL,   -- rises when the connection is replaced
  started timestamptz NOT NULL, -- as in dlock_server, when the connection was made
  lease interval NOT NULL,
  listens boolean NOT NULL DEFAULT false,
  present_until timestamptz NOT NULL,
  stint bigint NOT NULL,        -- changes when the client connects, or returns from an absence
  since timestamptz NOT NULL    -- when that was
);

-- One row for each key in use. Locking that row is the right to change anything about the key.
-- A sole, exclusive holder is kept in it, so that an uncontended lock is one insert and one delete.
-- Once the key is shared or waited for, `owner` is null and the holders are in dlock_holders.
CREATE TABLE dlock_locks (
  key bytea PRIMARY KEY,
  shape integer NOT NULL DEFAULT 0,   -- 0 exclusive, -1 readers, or else the count of permits
  holders integer NOT NULL DEFAULT 0, -- the count of rows in dlock_holders
  owner uuid,
  identity bytea,
  lease interval,
  since timestamptz,
  expires timestamptz,
  revoked boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);

CREATE TABLE dlock_holders (
  key bytea NOT NULL,
  owner uuid PRIMARY KEY,
  identity bytea NOT NULL,
  lease interval NOT NULL,
  since timestamptz NOT NULL,
  expires timestamptz NOT NULL,
  revoked boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
CREATE INDEX dlock_holders_by_expiry ON dlock_holders (key, expires);

-- A waiter counts for as long as its client is present, in the same stint.
CREATE TABLE dlock_waiters (
  key bytea NOT NULL,
  place bigint NOT NULL,
  owner uuid PRIMARY KEY,
  shape integer NOT NULL,
  identity bytea NOT NULL,
  lease interval NOT NULL,
  client bigint NOT NULL,
  stint bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = off);
CREATE INDEX dlock_waiters_by_place ON dlock_waiters (key, place);

-- Idempotency records. A claim without a reply is running until `running_until`, and its outcome is
-- unknown after that, or at once if that is null. A row that has expired counts as absent.
CREATE TABLE dlock_claims (
  prefix bytea NOT NULL,
  id bytea NOT NULL,
  fingerprint bytea NOT NULL,
  owner uuid NOT NULL,
  running_until timestamptz,
  expires timestamptz NOT NULL,
  key bytea,                    -- these four say where it came from
  route bytea,
  started timestamptz,
  runner bytea,
  reply bytea,
  PRIMARY KEY (prefix, id)
);
-- Compressing a large reply would take as long again as storing it, while others wait.
ALTER TABLE dlock_claims ALTER reply SET STORAGE EXTERNAL;
CREATE INDEX dlock_claims_by_expiry ON dlock_claims (expires);

-- Owners that gave up a claim of which a copy may still be on its way.
CREATE TABLE dlock_bars (owner uuid PRIMARY KEY, expires timestamptz NOT NULL);
CREATE INDEX dlock_bars_by_expiry ON dlock_bars (expires);
