-- One lock whose value is its expiry in epoch milliseconds, as SETNX/GETSET clients keep it.
-- That value names no owner, so KEYS[4] holds `expiry value` for as long as the lock is ours.
-- KEYS, ARGV and replies: as in exclusive.lua
local clock = require('clock')
local stored, left = redis.call('GET', KEYS[1]), redis.call('PTTL', KEYS[1])

local expiry = stored and tonumber(stored)
-- As milliseconds this would be before 1974, so its writer meant seconds.
if expiry and expiry < 1e11 then expiry = expiry * 1000 end
-- The recipe sets no time to live, so a key with one is held whatever number it holds.
if left < 0 and expiry then left = expiry - clock.millis() end

local function read()
  if not stored or (expiry and left < 0) then return false end
  -- Once anyone else has written the lock, the helper no longer speaks for it.
  local written, value = string.match(redis.call('GET', KEYS[4]) or '', '^(%d+) (.*)$')
  return written == stored and value or stored
end

local function write(value, lease)
  local new_expiry = clock.digits(clock.millis() + lease)
  redis.call('SET', KEYS[1], new_expiry, 'PX', lease)
  redis.call('SET', KEYS[4], new_expiry .. ' ' .. value, 'PX', lease)
end

local function extend(value, lease)
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('PEXPIRE', KEYS[4], lease)
  write(value, lease)
end

return require('exclusive')({
  read = read,
  left = function() return left end,
  write = write,
  extend = extend,
  delete = function() redis.call('DEL', KEYS[1], KEYS[4]) end,
  is_misread = function() return require('revocation').owner(stored) ~= 'foreign' end,
})
