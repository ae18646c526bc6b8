-- One key that is shared or waited for. The caller has locked its row.

-- What a call tells a client about one of its requests:
--   granted   number is the token, and for a hand-over `timing` is the clock in microseconds
--   waiting   number is the place in line, and `timing` the ms until a lease ends
--   mismatch  number is the holders' count of permits
--   again     it was not granted, but the call stopped short of all who have expired or gone
-- A request that neither holds nor waits gets no answer.
CREATE TYPE dlock_answer AS (client bigint, owner uuid, outcome text, number bigint, timing bigint);

CREATE FUNCTION dlock_is_full(lock dlock_locks) RETURNS boolean LANGUAGE sql IMMUTABLE
  AS $$ SELECT lock.holders > 0 AND lock.shape >= 0 AND lock.holders >= lock.shape $$;

-- Does one action of dlock_lock for `request`, and serves the head of the line. At most `most` holders
-- expire and `most` waiters leave, so the work does not grow with the crowd: a later call goes on.
CREATE FUNCTION dlock_step(action text, request dlock_waiters, may_grant boolean, most integer)
RETURNS SETOF dlock_answer LANGUAGE plpgsql AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  horizon timestamptz := moment;
  stored dlock_locks;
  lock dlock_locks;
  head record;
  gone integer;
  soonest timestamptz;
  is_unfinished boolean := false;
  has_line boolean := true;
BEGIN
  -- The holder in the way may be one whose release was lost. Its trust ends before anything is granted.
  IF action = 'restore' AND request.shape = 0 THEN
    SELECT greatest(moment, paused_until) INTO horizon FROM dlock_server;
  END IF;
  SELECT * INTO stored FROM dlock_locks WHERE key = request.key;
  IF NOT FOUND THEN
    INSERT INTO dlock_locks (key) VALUES (request.key) RETURNING * INTO stored;
  ELSIF stored.owner <> request.owner AND stored.expires > horizon AND action <> 'wait' THEN
    RETURN;
  ELSIF stored.owner IS NOT NULL THEN
    INSERT INTO dlock_holders VALUES
      (stored.key, stored.owner, stored.identity, stored.lease, stored.since, stored.expires, stored.revoked);
    UPDATE dlock_locks SET holders = 1, owner = NULL, identity = NULL, lease = NULL, since = NULL, expires = NULL
    WHERE key = request.key RETURNING * INTO stored;
  END IF;
  lock := stored;

  IF action = 'release' THEN
    DELETE FROM dlock_holders WHERE owner = request.owner;
    IF FOUND THEN
      lock.holders := lock.holders - 1;
    ELSE
      DELETE FROM dlock_waiters WHERE owner = request.owner;
    END IF;
  END IF;

  IF lock.holders > 0 THEN
    SELECT expires INTO soonest FROM dlock_holders WHERE key = request.key ORDER BY expires LIMIT 1;
  END IF;
  IF soonest <= horizon THEN
    DELETE FROM dlock_holders WHERE owner = ANY (ARRAY(
      SELECT owner FROM dlock_holders WHERE key = request.key AND expires <= horizon
        AND (owner <> request.owner OR expires <= moment) ORDER BY expires LIMIT most));
    GET DIAGNOSTICS gone = ROW_COUNT;
    lock.holders := lock.holders - gone;
    is_unfinished := gone = most;
  END IF;

  -- A waiter that asks again keeps its place, if that has not been given away during its absence.
  IF action = 'wait' THEN
    UPDATE dlock_waiters SET stint = request.stint WHERE owner = request.owner RETURNING place INTO request.place;
  END IF;

  FOR turn IN 1..most LOOP
    EXIT WHEN dlock_is_full(lock) OR NOT may_grant;
    SELECT waiter.*, EXISTS (
      SELECT FROM dlock_clients WHERE id = waiter.client AND stint = waiter.stint AND present_until > moment
        AND started = pg_postmaster_start_time()
    ) AS is_present INTO head FROM dlock_waiters waiter WHERE key = request.key ORDER BY place LIMIT 1;
    has_line := FOUND;
    EXIT WHEN NOT has_line OR (head.is_present AND lock.holders > 0 AND head.shape <> lock.shape);
    DELETE FROM dlock_waiters WHERE owner = head.owner;
    IF head.is_present THEN
      INSERT INTO dlock_holders VALUES (head.key, head.owner, head.identity, head.lease, moment, moment + head.lease);
      lock.holders := lock.holders + 1;
      lock.shape := head.shape;
      IF head.owner <> request.owner THEN
        RETURN NEXT (head.client, head.owner, 'granted'::text, nextval('dlock_tokens'), dlock_micros(moment));
      END IF;
    END IF;
    is_unfinished := is_unfinished OR turn = most;
  END LOOP;

  IF action IN ('try', 'wait', 'check') AND may_grant OR action = 'restore' THEN
    -- It was handed the lock, or its first reply was lost. A revocation stays.
    UPDATE dlock_holders SET expires = greatest(expires, moment + request.lease)
    WHERE owner = request.owner AND expires > moment;
    IF FOUND THEN
      RETURN NEXT (request.client, request.owner, 'granted'::text, nextval('dlock_tokens'), NULL::bigint);
    ELSIF lock.holders > 0 AND lock.shape > 0 AND request.shape > 0 AND lock.shape <> request.shape THEN
      RETURN NEXT (request.client, request.owner, 'mismatch'::text, lock.shape::bigint, NULL::bigint);
    ELSIF (action IN ('try', 'wait') AND NOT has_line OR action = 'restore' AND NOT dlock_is_full(lock))
      AND (lock.holders = 0 OR lock.shape = request.shape) THEN
      INSERT INTO dlock_holders VALUES
        (request.key, request.owner, request.identity, request.lease, moment, moment + request.lease);
      lock.holders := lock.holders + 1;
      lock.shape := request.shape;
      RETURN NEXT (request.client, request.owner, 'granted'::text, nextval('dlock_tokens'), NULL::bigint);
    ELSE
      -- A check never joins the line, so it is harmless after its request has left.
      IF action = 'check' THEN
        SELECT place INTO request.place FROM dlock_waiters WHERE owner = request.owner AND stint = request.stint;
      ELSIF action = 'wait' AND request.place IS NULL THEN
        request.place := nextval('dlock_tokens');
        INSERT INTO dlock_waiters VALUES (request.*);
      END IF;
      IF request.place IS NOT NULL THEN
        RETURN NEXT (request.client, request.owner, 'waiting'::text, request.place,
          CASE WHEN is_unfinished THEN 0 ELSE ceil(extract(epoch FROM soonest - moment) * 1000)::bigint END);
      ELSIF is_unfinished AND action <> 'check' THEN
        RETURN NEXT (request.client, request.owner, 'again'::text, 0::bigint, NULL::bigint);
      END IF;
    END IF;
  END IF;

  IF lock.holders = 0 THEN
    DELETE FROM dlock_locks WHERE key = request.key AND NOT EXISTS (SELECT FROM dlock_waiters WHERE key = request.key);
  END IF;
  IF (lock.holders, lock.shape) <> (stored.holders, stored.shape) THEN
    UPDATE dlock_locks SET holders = lock.holders, shape = lock.shape WHERE key = request.key;
  END IF;
END $$;
