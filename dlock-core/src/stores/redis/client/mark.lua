-- A write for `WAIT` to wait for, even on a full server, where held locks must still be renewed.
-- KEYS: a key for this use alone
-- A full server lets a script write once it has begun with a write that takes no memory.
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], '', 'PX', 1)
