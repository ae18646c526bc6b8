-- Idempotency records.

CREATE FUNCTION dlock_progress(claim dlock_claims, moment timestamptz) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN claim.reply IS NOT NULL THEN 'done' WHEN claim.running_until > moment THEN 'running' ELSE 'unknown' END
$$;

-- A record as a client reads it: the reply in base64, and other bytes in hex.
CREATE TYPE dlock_record AS (
  outcome text, id text, fingerprint text, owner uuid, key text, route text, started_ms bigint, runner text, reply text);

CREATE FUNCTION dlock_show(claim dlock_claims, moment timestamptz, with_reply boolean) RETURNS dlock_record
LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (dlock_progress(claim, moment), encode(claim.id, 'hex'), encode(claim.fingerprint, 'hex'), claim.owner,
    encode(claim.key, 'hex'), encode(claim.route, 'hex'), dlock_micros(claim.started) / 1000, encode(claim.runner, 'hex'),
    CASE WHEN with_reply THEN replace(encode(claim.reply, 'base64'), chr(10), '') END);
END $$;

-- Decides what an action does to a record, which has `progress`, or none if that is null.
-- `ending` is `done`, `unknown` or `free`. Answers `write`, `delete`, `yes` and `no`, or `show` the record.
CREATE FUNCTION dlock_decide(action text, ending text, stored dlock_claims, progress text, asked dlock_claims)
RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE
    WHEN action IN ('claim', 'take_over', 'renew', 'reclaim') THEN CASE
      WHEN progress IS NULL THEN 'write'
      WHEN stored.owner = asked.owner AND stored.running_until IS NOT NULL THEN 'write'
      WHEN action = 'reclaim' AND progress <> 'done' AND stored.owner <> asked.owner THEN 'write'
      WHEN action IN ('renew', 'reclaim') THEN 'no'
      WHEN action = 'take_over' AND progress = 'unknown' AND stored.owner <> asked.owner
        AND stored.fingerprint = asked.fingerprint THEN 'write'
      ELSE 'show' END
    WHEN progress = 'done' THEN CASE WHEN stored.reply = asked.reply THEN 'yes' ELSE 'no' END
    WHEN action = 'settle' AND (progress = 'running' OR progress IS NULL AND ending <> 'free') THEN 'no'
    WHEN progress IS NOT NULL AND stored.owner <> asked.owner AND (action <> 'restore' OR ending = 'free') THEN 'no'
    WHEN ending = 'free' THEN 'delete'
    ELSE 'write' END
$$;

-- Does a batch of the calls of RecordStore, and gives a row for each. The ids must be in order, so that
-- batches cannot deadlock. The replies are end to end.
-- An outcome is the progress of the record in the way, or else:
--   yes, no   whether it was done
--   paused    nothing new is claimed while records are written back, and no renewal waits for a locked row
--   large     its reply is to be read apart: rows stay locked until the answer has been sent, which a
--             client that has frozen would hold up
CREATE FUNCTION dlock_records(me dlock_clients, hex_prefix text, barred_ms bigint, actions text[], endings text[],
  ids text[], fingerprints text[], owners uuid[], leases_ms bigint[], retentions_ms bigint[],
  keys text[], routes text[], starts_ms bigint[], runners text[], reply_lengths integer[], replies bytea)
RETURNS SETOF dlock_record LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  is_paused boolean := (SELECT dlock_pause IS NOT NULL FROM dlock_pause());
  reply_start integer := 1;
  bytes_left bigint := 65536;
  moment timestamptz;
  action text;
  asked dlock_claims;
  stored dlock_claims;
  is_new boolean;
  answer dlock_record;
BEGIN
  PERFORM dlock_commit_durably();
  FOR index IN 1..cardinality(ids) LOOP
    moment := clock_timestamp();
    action := actions[index];
    asked := (decode(hex_prefix, 'hex'), decode(ids[index], 'hex'), decode(fingerprints[index], 'hex'), owners[index],
      CASE WHEN endings[index] IS NULL THEN moment + leases_ms[index] * interval '1 ms' END, moment,
      decode(keys[index], 'hex'), decode(routes[index], 'hex'), timestamptz 'epoch' + starts_ms[index] * interval '1 ms',
      decode(runners[index], 'hex'), substr(replies, reply_start, reply_lengths[index]));
    reply_start := reply_start + coalesce(reply_lengths[index], 0);
    asked.expires := coalesce(asked.running_until, moment) + retentions_ms[index] * interval '1 ms';

    -- Locks the key's row. A key that has none gets the one that is asked for, which may be taken back below.
    stored := NULL;
    IF endings[index] IS NOT NULL THEN
      SELECT * INTO stored FROM dlock_claims WHERE prefix = asked.prefix AND id = asked.id FOR UPDATE;
    ELSIF action = 'renew' THEN
      SELECT * INTO stored FROM dlock_claims WHERE prefix = asked.prefix AND id = asked.id FOR UPDATE SKIP LOCKED;
      IF NOT FOUND AND EXISTS (SELECT FROM dlock_claims WHERE prefix = asked.prefix AND id = asked.id) THEN
        answer := NULL;
        answer.outcome := 'paused';
        RETURN NEXT answer;
        CONTINUE;
      END IF;
    ELSIF action <> 'reclaim' THEN
      -- Duplicates of a running claim only look, or they could keep its renewals from ever finding the row free.
      SELECT * INTO stored FROM dlock_claims
      WHERE prefix = asked.prefix AND id = asked.id AND owner <> asked.owner AND running_until > moment;
    END IF;
    is_new := false;
    IF stored.id IS NULL THEN
      INSERT INTO dlock_claims VALUES (asked.*) ON CONFLICT (prefix, id) DO UPDATE SET expires = NULL WHERE false;
      is_new := FOUND;
      IF NOT is_new THEN
        SELECT * INTO stored FROM dlock_claims WHERE prefix = asked.prefix AND id = asked.id;
      END IF;
    END IF;

    answer := NULL;
    answer.outcome := dlock_decide(action, endings[index], stored,
      CASE WHEN stored.expires > moment THEN dlock_progress(stored, moment) END, asked);
    -- A reply is kept whoever brings it, since its effect has happened.
    IF answer.outcome = 'write' AND asked.reply IS NULL THEN
      IF EXISTS (SELECT FROM dlock_bars WHERE owner = asked.owner) THEN
        answer.outcome := 'no';
      ELSIF is_paused AND action IN ('claim', 'take_over') THEN
        answer.outcome := 'paused';
      END IF;
    END IF;

    IF answer.outcome = 'delete' OR is_new AND answer.outcome <> 'write' THEN
      DELETE FROM dlock_claims WHERE prefix = asked.prefix AND id = asked.id;
    ELSIF answer.outcome = 'write' AND NOT is_new THEN
      UPDATE dlock_claims SET (fingerprint, owner, running_until, expires, key, route, started, runner, reply) =
        (asked.fingerprint, asked.owner, asked.running_until, asked.expires, asked.key, asked.route, asked.started,
          asked.runner, asked.reply)
      WHERE prefix = asked.prefix AND id = asked.id;
    END IF;
    IF action = 'withdraw' OR action = 'settle' AND answer.outcome = 'delete' THEN
      INSERT INTO dlock_bars VALUES (asked.owner, moment + barred_ms * interval '1 ms') ON CONFLICT DO NOTHING;
    END IF;

    IF answer.outcome IN ('write', 'delete') THEN
      answer.outcome := 'yes';
    ELSIF answer.outcome = 'show' AND octet_length(stored.reply) > bytes_left THEN
      answer.outcome := 'large';
    ELSIF answer.outcome = 'show' THEN
      answer := dlock_show(stored, moment, true);
      bytes_left := bytes_left - coalesce(octet_length(stored.reply), 0);
    END IF;
    RETURN NEXT answer;
  END LOOP;
END $$;

-- The first `most` records from the id `first`. One that has expired has no outcome.
CREATE FUNCTION dlock_records_from(hex_prefix text, first text, most bigint) RETURNS SETOF dlock_record
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
  claim dlock_claims;
  answer dlock_record;
BEGIN
  FOR claim IN SELECT prefix, id, fingerprint, owner, running_until, expires, key, route, started, runner,
      CASE WHEN reply IS NOT NULL THEN ''::bytea END
    FROM dlock_claims WHERE prefix = decode(hex_prefix, 'hex') AND id >= decode(first, 'hex') ORDER BY id LIMIT most
  LOOP
    answer := dlock_show(claim, statement_timestamp(), false);
    answer.outcome := CASE WHEN claim.expires > statement_timestamp() THEN answer.outcome END;
    RETURN NEXT answer;
  END LOOP;
END $$;

CREATE FUNCTION dlock_record_at(hex_prefix text, hex_id text) RETURNS SETOF dlock_record
LANGUAGE sql STABLE SET enable_seqscan = off SET jit = off AS $$
  SELECT shown.* FROM dlock_claims claim, dlock_show(claim, statement_timestamp(), true) shown
  WHERE claim.prefix = decode(hex_prefix, 'hex') AND claim.id = decode(hex_id, 'hex') AND expires > statement_timestamp()
$$;
