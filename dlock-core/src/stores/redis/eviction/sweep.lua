-- Clears keys out of one slot's deadlines. It runs inside spared.lua, which removes those that are due,
-- and enters again any that have been given more time.
-- KEYS: the sorted set of deadlines, then the keys
-- Reply: a count
return redis.call('ZREM', KEYS[1], unpack(KEYS, 2))
