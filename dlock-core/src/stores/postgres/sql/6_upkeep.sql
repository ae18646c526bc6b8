-- Inspection, and the removal of what crashed clients leave.

-- The first `most` keys from `first` up to `last`, which is left out: a row for each holder, or one without.
CREATE FUNCTION dlock_list(first text, last text, most bigint)
RETURNS TABLE (key text, shape integer, waiters bigint, owner uuid, identity text, held_ms bigint, left_ms bigint)
LANGUAGE sql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
  SELECT encode(lock.key, 'hex'), lock.shape, lock.waiters, holder.owner, encode(holder.identity, 'hex'),
    floor(extract(epoch FROM statement_timestamp() - holder.since) * 1000)::bigint,
    ceil(extract(epoch FROM holder.expires - clock_timestamp()) * 1000)::bigint
  FROM (
    SELECT *, (
      SELECT count(*) FROM dlock_waiters WHERE key = dlock_locks.key AND stint = ANY (ARRAY(
        SELECT stint FROM dlock_clients WHERE present_until > statement_timestamp()))
    ) AS waiters FROM dlock_locks
    WHERE key >= decode(first, 'hex') AND key < decode(last, 'hex') ORDER BY key LIMIT most
  ) lock LEFT JOIN LATERAL (
    SELECT lock.owner, lock.identity, lock.since, lock.expires WHERE lock.owner IS NOT NULL
    UNION ALL SELECT owner, identity, since, expires FROM dlock_holders WHERE key = lock.key
  ) holder ON holder.expires > clock_timestamp()
  ORDER BY lock.key, holder.since
$$;

-- The bounds of the 128 pages of a table that this `turn` visits.
CREATE FUNCTION dlock_pages(name regclass, turn bigint, OUT first tid, OUT last tid) LANGUAGE sql AS $$
  SELECT format('(%s,0)', turn % parts * 128)::tid, format('(%s,0)', (turn % parts + 1) * 128)::tid
  FROM (SELECT pg_relation_size(name) / current_setting('block_size')::integer / 128 + 1) size (parts)
$$;

-- Going through the busy tables by pages costs the same however bloated they are, and needs no index on
-- expiry. It waits for no row. Answers whether to come again soon.
CREATE FUNCTION dlock_sweep(me dlock_clients, turn bigint) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
DECLARE
  moment timestamptz := clock_timestamp();
  first tid;
  last tid;
  keys text[];
  has_more boolean;
  bars integer;
BEGIN
  -- Removing a reply takes time by its size.
  DELETE FROM dlock_claims WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM (
      SELECT ctid, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM (
        SELECT ctid, coalesce(pg_column_size(reply), 0) AS bytes FROM dlock_claims WHERE expires < moment
        ORDER BY expires LIMIT 256 FOR UPDATE SKIP LOCKED) expired
    ) counted WHERE bytes_before < 4000000));
  has_more := EXISTS (SELECT FROM dlock_claims WHERE expires < moment) AND FOUND;
  DELETE FROM dlock_bars WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM dlock_bars WHERE expires < moment ORDER BY expires LIMIT 256 FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS bars = ROW_COUNT;
  DELETE FROM dlock_clients WHERE id = ANY (ARRAY(
    SELECT id FROM dlock_clients WHERE present_until < moment - interval '1 minute' LIMIT 1000 FOR UPDATE SKIP LOCKED));

  SELECT * INTO first, last FROM dlock_pages('dlock_locks', turn);
  DELETE FROM dlock_locks WHERE key = ANY (ARRAY(
    SELECT key FROM dlock_locks WHERE ctid >= first AND ctid < last AND owner IS NOT NULL AND expires < moment
    FOR UPDATE SKIP LOCKED));
  -- Any release drops expired holders and absent waiters, and then the key.
  keys := ARRAY(
    SELECT encode(key, 'hex') FROM dlock_locks WHERE ctid >= first AND ctid < last AND owner IS NULL
      AND (SELECT true FROM dlock_holders WHERE key = dlock_locks.key AND expires > moment LIMIT 1) IS NULL
    LIMIT 128 FOR UPDATE SKIP LOCKED);
  IF keys <> '{}' THEN
    PERFORM dlock_lock(me, me.listens, array_fill('release'::text, ARRAY[cardinality(keys)]), keys,
      ARRAY(SELECT gen_random_uuid() FROM unnest(keys)), NULL, NULL, NULL);
  END IF;

  -- Behind a lock that is held for weeks, nothing else would reach the waiters that have crashed.
  -- This comes last, since the release above could wait for a waiter's row that another sweep has taken.
  SELECT * INTO first, last FROM dlock_pages('dlock_waiters', turn);
  DELETE FROM dlock_waiters WHERE owner = ANY (ARRAY(
    SELECT owner FROM dlock_waiters WHERE ctid >= first AND ctid < last AND stint NOT IN (SELECT stint FROM dlock_clients)
      AND client NOT IN (SELECT id FROM dlock_clients WHERE since > moment - interval '1 minute')
    FOR UPDATE SKIP LOCKED));
  RETURN has_more OR bars = 256 OR cardinality(keys) = 128;
END $$;

INSERT INTO dlock_versions VALUES ('store', 1);
