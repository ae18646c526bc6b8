-- Connections, and changes of server.

CREATE FUNCTION dlock_micros(moment timestamptz) RETURNS bigint LANGUAGE sql STABLE
  AS $$ SELECT (extract(epoch FROM moment) * 1000000)::bigint $$;

-- A grant must be on disk, whatever the default. A stricter setting is kept.
CREATE FUNCTION dlock_commit_durably() RETURNS text LANGUAGE sql AS $$
  SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
$$;

-- The first call on a connection. Once it returns, nothing that was sent on the client's earlier
-- connections can run, however late it arrives. Answers the server's epoch.
--
-- A promoted standby may lack locks that are still trusted, and so may a server that restarted with
-- `fsync` off, or that has forgotten a token which it gave. Each begins a new epoch, with a pause as long as
-- any holder may trust its lock: 10 s, or as much of a longer lease in use as server.rs lets a holder count on.
CREATE FUNCTION dlock_open(client bigint, new_generation bigint, lease_ms bigint, known_epoch bigint, last_token bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  own_lease interval := lease_ms * interval '1 ms';
  own_trust interval := greatest(least(own_lease, '30 s'), '10 s');
  server dlock_server;
  this_history text;
  is_intact boolean;
  missing text;
BEGIN
  -- Better now than at the first contended lock.
  SELECT action || ' on ' || name INTO missing
  FROM unnest('{dlock_clients,dlock_locks,dlock_holders,dlock_waiters,dlock_claims,dlock_bars}'::text[]) name,
    unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) action WHERE NOT has_table_privilege(name, action)
  UNION ALL SELECT 'UPDATE on dlock_server' WHERE NOT has_table_privilege('dlock_server', 'UPDATE')
  UNION ALL SELECT 'UPDATE on dlock_tokens' WHERE NOT has_sequence_privilege('dlock_tokens', 'UPDATE');
  IF FOUND THEN
    RAISE 'permission denied: the role lacks %', missing USING ERRCODE = 'insufficient_privilege';
  END IF;
  PERFORM dlock_commit_durably();
  SELECT * INTO STRICT server FROM dlock_server;
  IF server.started IS DISTINCT FROM pg_postmaster_start_time() OR server.epoch <> known_epoch
    OR nextval('dlock_tokens') <= last_token THEN
    SELECT * INTO server FROM dlock_server FOR UPDATE;
    -- The name of a WAL file starts with the timeline, which each promotion raises.
    this_history := (pg_control_system()).system_identifier || '/' || left(pg_walfile_name('0/1'), 8);
    IF server.history = this_history AND server.epoch < known_epoch THEN
      RAISE 'this server was replaced by another primary' USING ERRCODE = 'cannot_connect_now';
    END IF;
    is_intact := server.history = this_history AND nextval('dlock_tokens') > last_token
      AND (server.started = pg_postmaster_start_time() OR server.is_durable AND current_setting('fsync')::boolean);
    IF is_intact IS NOT TRUE THEN
      server.epoch := greatest(dlock_micros(clock_timestamp()), server.epoch + 1, known_epoch + 1);
      -- Tables that were never used need no pause, unless they were used on the primary before this one.
      IF server.history IS NOT NULL OR this_history NOT LIKE '%/00000001' AND pg_last_xact_replay_timestamp() IS NOT NULL THEN
        -- A client that was long silent before the last commit that this server replayed is taken to have ended.
        server.paused_until := greatest(server.paused_until, clock_timestamp() + greatest(own_trust, (
          SELECT max(least(lease, '30 s')) FROM dlock_clients
          WHERE present_until > coalesce(pg_last_xact_replay_timestamp() - interval '1 minute', '-infinity'))));
      END IF;
    END IF;
    IF server.epoch <> known_epoch THEN
      -- The standby may never have heard of this client.
      server.paused_until := greatest(server.paused_until, to_timestamp(server.epoch / 1e6) + own_trust);
    END IF;
    -- A standby's sequence lags too, but tokens are drawn more slowly than the clock counts microseconds.
    IF nextval('dlock_tokens') <= greatest(server.epoch, last_token) THEN
      PERFORM setval('dlock_tokens', greatest(server.epoch, last_token) + 1);
    END IF;
    UPDATE dlock_server SET history = this_history, started = pg_postmaster_start_time(),
      is_durable = current_setting('fsync')::boolean, epoch = server.epoch, paused_until = server.paused_until;
  END IF;
  -- Lost commits may have brought back waiters that had left. In a new stint, only those count that ask again.
  INSERT INTO dlock_clients AS old (id, generation, started, lease, present_until, stint, since)
  VALUES (client, new_generation, pg_postmaster_start_time(), own_lease, clock_timestamp(), nextval('dlock_tokens'),
    clock_timestamp())
  ON CONFLICT (id) DO UPDATE SET generation = new_generation, started = excluded.started, stint = excluded.stint,
    since = excluded.since, present_until = greatest(old.present_until, excluded.present_until) WHERE old.generation < new_generation;
  RETURN server.epoch;
END $$;

-- The first step of every later call: refuses one from a replaced connection, or one that a pooler
-- has sent to another server, and notes that the client is present.
CREATE FUNCTION dlock_enter(client bigint, its_generation bigint) RETURNS dlock_clients LANGUAGE plpgsql AS $$
DECLARE
  me dlock_clients;
  presence interval;
BEGIN
  SELECT * INTO me FROM dlock_clients
  WHERE id = client AND generation = its_generation AND started = pg_postmaster_start_time() FOR NO KEY UPDATE;
  IF NOT FOUND THEN
    RAISE 'the connection was replaced, or the server behind it' USING ERRCODE = 'connection_does_not_exist';
  END IF;
  -- Less than a renewed lock has left, so that a crashed holder is not succeeded by its own waiter.
  presence := least(me.lease / 2, interval '3 s');
  IF me.present_until < clock_timestamp() + presence * 0.75 THEN
    UPDATE dlock_clients SET present_until = clock_timestamp() + presence,
      stint = CASE WHEN present_until < clock_timestamp() THEN nextval('dlock_tokens') ELSE stint END,
      since = CASE WHEN present_until < clock_timestamp() THEN clock_timestamp() ELSE since END
    WHERE id = client RETURNING * INTO me;
  END IF;
  RETURN me;
END $$;

-- For how many ms nothing is granted, or null.
CREATE FUNCTION dlock_pause() RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN paused_until > statement_timestamp()
    THEN ceil(extract(epoch FROM paused_until - statement_timestamp()) * 1000)::bigint END FROM dlock_server
$$;

-- Locking the client's row was a write, so this commits as a grant would.
CREATE FUNCTION dlock_health(me dlock_clients) RETURNS SETOF bigint LANGUAGE sql
  AS $$ SELECT dlock_commit_durably(); SELECT dlock_pause() $$;

CREATE FUNCTION dlock_tell(client bigint, message text) RETURNS void LANGUAGE sql
  AS $$ SELECT pg_notify('dlock_' || client, message) $$;
