-- Batches of operations on locks. Each locks the rows of all its keys first, in their order, so none can deadlock.
--
-- The tables are small and then, for a moment, large. A plan made for either must do for both: hence the
-- settings, and no joins. Keys and identities are in hex.

-- A release that a crash undoes leaves its lock to run out. With a short lease, that is not worth waiting for the disk.
CREATE FUNCTION dlock_is_short(lease_ms bigint) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$ SELECT lease_ms <= 10000 $$;

-- The common case at half the cost of dlock_lock: takes those of the keys, which must be in order, that nobody
-- uses. They share a token. Answers the owners that it `missed`, between commas.
CREATE FUNCTION dlock_take(me dlock_clients, lease_ms bigint, hex_identity text, keys text[], owners uuid[],
  OUT missed text, OUT token bigint) LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  its_lease interval := lease_ms * interval '1 ms';
  its_identity bytea := decode(hex_identity, 'hex');
  taken uuid[];
BEGIN
  WITH inserted AS (
    INSERT INTO dlock_locks (key, owner, identity, lease, since, expires)
    SELECT decode(unnest(keys), 'hex'), unnest(owners), its_identity, its_lease, moment, moment + its_lease
    WHERE NOT EXISTS (SELECT FROM dlock_server WHERE paused_until > moment)
    ON CONFLICT DO NOTHING RETURNING owner
  ) SELECT array_agg(owner) INTO taken FROM inserted;
  token := nextval('dlock_tokens');
  IF cardinality(taken) IS DISTINCT FROM cardinality(owners) THEN
    missed := array_to_string(ARRAY(SELECT unnest(owners) EXCEPT SELECT unnest(taken)), ',');
  END IF;
  IF taken IS NULL THEN
    PERFORM set_config('synchronous_commit', 'off', true);
  ELSIF current_setting('synchronous_commit') = 'off' THEN
    PERFORM dlock_commit_durably();
  END IF;
END $$;

-- Releases those of the keys that nobody else has come to. It needs no client, being harmless however late.
CREATE FUNCTION dlock_free(lease_ms bigint, keys text[], owners uuid[], OUT missed text) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  freed uuid[];
  setting text;
BEGIN
  WITH deleted AS (
    DELETE FROM dlock_locks WHERE key = ANY (ARRAY(SELECT decode(unnest(keys), 'hex'))) AND owner = ANY (owners)
    RETURNING owner
  ) SELECT array_agg(owner) INTO freed FROM deleted;
  IF cardinality(freed) IS DISTINCT FROM cardinality(owners) THEN
    missed := array_to_string(ARRAY(SELECT unnest(owners) EXCEPT SELECT unnest(freed)), ',');
  END IF;
  setting := CASE WHEN dlock_is_short(lease_ms) THEN set_config('synchronous_commit', 'off', true)
    ELSE dlock_commit_durably() END;
END $$;

-- The actions are `try`, `wait`, `check`, `release`, and `restore`, which is a
-- `try` that passes the line and the pause.
-- Beside the answers of dlock_step it gives one `clock`, in microseconds, with the ms that a pause has left.
CREATE FUNCTION dlock_lock(me dlock_clients, is_listening boolean, actions text[], keys text[], owners uuid[],
  shapes integer[], leases_ms bigint[], identities text[])
RETURNS TABLE (who uuid, outcome text, number bigint, timing bigint) LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  may_grant boolean;
  is_granting boolean;
  taken uuid[];
  freed uuid[];
  rest integer[];
  index integer;
  answer dlock_answer;
BEGIN
  SELECT * INTO timing FROM dlock_pause();
  may_grant := timing IS NULL;
  outcome := 'clock';
  number := dlock_micros(moment);
  RETURN NEXT;
  IF me.listens <> is_listening THEN
    UPDATE dlock_clients SET listens = is_listening WHERE id = me.id;
  END IF;

  -- Takes the free keys, and locks the rows of the others.
  WITH inserted AS (
    INSERT INTO dlock_locks (key, owner, identity, lease, since, expires)
    SELECT DISTINCT ON (1) decode(op.key, 'hex'),
      CASE WHEN may_grant AND op.shape = 0 AND op.action IN ('try', 'wait') THEN op.owner END,
      decode(op.identity, 'hex'), op.lease * interval '1 ms', moment, moment + op.lease * interval '1 ms'
    FROM unnest(actions, keys, owners, shapes, leases_ms, identities)
      WITH ORDINALITY op (action, key, owner, shape, lease, identity, arrival)
    ORDER BY 1, op.arrival
    ON CONFLICT (key) DO UPDATE SET shape = 0 WHERE false
    RETURNING owner
  ) SELECT array_agg(owner) INTO taken FROM inserted WHERE owner IS NOT NULL;
  -- A token that was drawn before the insert could be older than that of a whole hold in between.
  is_granting := taken IS NOT NULL;
  IF is_granting THEN
    RETURN QUERY SELECT unnest, 'granted', nextval('dlock_tokens'), NULL::bigint FROM unnest(taken);
  END IF;

  IF 'release' = ANY (actions) THEN
    WITH deleted AS (
      DELETE FROM dlock_locks WHERE actions[array_position(owners, owner)] = 'release' AND key = ANY (ARRAY(
        SELECT decode(op.key, 'hex') FROM unnest(actions, keys) op (action, key) WHERE op.action = 'release'))
      RETURNING owner
    ) SELECT array_agg(owner) INTO freed FROM deleted;
  END IF;

  IF coalesce(cardinality(taken || freed), 0) < cardinality(owners) THEN
    rest := ARRAY(SELECT arrival FROM unnest(owners) WITH ORDINALITY op (owner, arrival)
      WHERE owner NOT IN (SELECT unnest(taken || freed)) ORDER BY arrival);
    FOREACH index IN ARRAY rest LOOP
      FOR answer IN SELECT * FROM dlock_step(actions[index],
        (decode(keys[index], 'hex'), NULL, owners[index], shapes[index], decode(identities[index], 'hex'),
          leases_ms[index] * interval '1 ms', me.id, me.stint),
        may_grant, 2 + 256 / cardinality(rest))
      LOOP
        is_granting := is_granting OR answer.outcome = 'granted';
        IF answer.client = me.id THEN
          who := answer.owner; outcome := answer.outcome; number := answer.number; timing := answer.timing;
          RETURN NEXT;
        ELSE
          PERFORM dlock_tell(id, concat_ws(' ', answer.owner, answer.number, generation, answer.timing))
          FROM dlock_clients WHERE id = answer.client AND listens;
        END IF;
      END LOOP;
    END LOOP;
  END IF;
  IF is_granting OR 'release' = ANY (actions) AND NOT dlock_is_short(leases_ms[1]) THEN
    PERFORM dlock_commit_durably();
  ELSE
    PERFORM set_config('synchronous_commit', 'off', true);
  END IF;
END $$;

-- Tokens for the holders of a turn. Locking the client's row was a write, so they reach the disk.
CREATE FUNCTION dlock_draw(me dlock_clients, count integer) RETURNS SETOF bigint LANGUAGE sql
  AS $$ SELECT dlock_commit_durably(); SELECT nextval('dlock_tokens') FROM generate_series(1, count) $$;

-- Answers the owners that still hold. No renewal shortens a lease.
CREATE FUNCTION dlock_renew(me dlock_clients, keys text[], owners uuid[], leases_ms bigint[])
RETURNS SETOF uuid LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  names bytea[] := ARRAY(SELECT decode(unnest(keys), 'hex'));
BEGIN
  PERFORM dlock_commit_durably();
  PERFORM FROM dlock_locks WHERE key = ANY (names) ORDER BY key FOR UPDATE;
  RETURN QUERY UPDATE dlock_locks
    SET expires = greatest(expires, moment + leases_ms[array_position(owners, owner)] * interval '1 ms')
    WHERE key = ANY (names) AND owner = ANY (owners) AND expires > moment AND NOT revoked RETURNING owner;
  RETURN QUERY UPDATE dlock_holders
    SET expires = greatest(expires, moment + leases_ms[array_position(owners, owner)] * interval '1 ms')
    WHERE owner = ANY (owners) AND (expires > moment AND NOT revoked) IS TRUE RETURNING owner;
END $$;

-- The holders' next renewal fails, and the lock ends within their own lease.
CREATE FUNCTION dlock_revoke(me dlock_clients, hex_key text, owners uuid[]) RETURNS void LANGUAGE sql AS $$
  SELECT dlock_commit_durably();
  SELECT FROM dlock_locks WHERE key = decode(hex_key, 'hex') FOR UPDATE;
  UPDATE dlock_locks SET revoked = true, expires = least(expires, clock_timestamp() + lease)
  WHERE key = decode(hex_key, 'hex') AND owner = ANY (owners) AND NOT revoked;
  UPDATE dlock_holders SET revoked = true, expires = least(expires, clock_timestamp() + lease)
  WHERE owner = ANY (owners) AND NOT revoked;
$$;
