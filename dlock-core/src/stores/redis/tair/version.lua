-- One lock as a TairString.
-- KEYS, ARGV and replies: as in ../poll/exclusive.lua
local stored = redis.call('EXGET', KEYS[1])

local function write(value, lease)
  if stored then return redis.call('EXSET', KEYS[1], value, 'XX', 'PX', lease) end
  -- Versions restart at 1 when a key is made anew, so another client's stale `EXCAD` could delete this
  -- lock. It starts at a version drawn from its owner's id instead.
  local version = require('clock').digits(2 ^ 52 + tonumber(string.sub(value, 1, 12), 16))
  redis.call('EXSET', KEYS[1], value, 'NX', 'ABS', version, 'PX', lease)
end

local function extend(value, lease)
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('PEXPIRE', KEYS[1], lease)
  -- This raises the version, so a client that read the old time to live cannot write it back.
  write(value, lease)
end

return require('exclusive')({
  read = function() return stored and stored[1] end,
  left = function() return redis.call('PTTL', KEYS[1]) end,
  write = write,
  extend = extend,
  delete = function() redis.call('DEL', KEYS[1]) end,
})
