-- Shares the sweeping among all clients, so that a fleet costs the server no more than one does.
-- KEYS: a hash of the last turn's number and time
-- ARGV: the ms that must have passed since the last turn
-- Reply: {the turn's number, now in ms}, or nil if it is too soon
local now = require('clock').millis()
if math.abs(now - (redis.call('HGET', KEYS[1], 'at') or 0)) < tonumber(ARGV[1]) then return false end
-- A full server lets a script write once it has begun with a write that takes no memory.
redis.call('HDEL', KEYS[1], 'at')
redis.call('HSET', KEYS[1], 'at', now)
return {redis.call('HINCRBY', KEYS[1], 'turn', 1) - 1, now}
