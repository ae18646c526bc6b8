-- One lock as a plain string.
-- KEYS, ARGV and replies: as in exclusive.lua
return require('exclusive')({
  read = function() return redis.call('GET', KEYS[1]) end,
  left = function() return redis.call('PTTL', KEYS[1]) end,
  write = function(value, lease) redis.call('SET', KEYS[1], value, 'PX', lease) end,
  extend = function(_, lease) redis.call('PEXPIRE', KEYS[1], lease) end,
  delete = function() redis.call('DEL', KEYS[1]) end,
})
