-- One lock whose value is its expiry in epoch milliseconds, as SETNX/GETSET clients keep it.
-- That value names no owner, so a helper key holds `expiry value` for as long as the lock is ours.
-- KEYS: the lock, the helper; for `acquire` also the token counter
-- ARGV and replies: as in poll.lua
local operation, entry = ARGV[1], ARGV[2]
local now = micros()
local now_ms = math.floor(now / 1000)
local stored = redis.call('GET', KEYS[1])

local expiry = stored and tonumber(stored)
-- As milliseconds this would be before 1974, so its writer meant seconds.
if expiry and expiry < 1e11 then expiry = expiry * 1000 end
-- The recipe sets no time to live, so a key with one is held whatever number it holds.
local left = redis.call('PTTL', KEYS[1])
if left < 0 and expiry then left = expiry - now_ms end
local held = stored and not (expiry and left < 0)

-- Once anyone else has written the lock, the helper no longer speaks for it.
local written, value = string.match(redis.call('GET', KEYS[2]) or '', '^(%d+) (.*)$')
if not held or written ~= stored then value = nil end

local function write(new_value, lease)
  local new_expiry = digits(now_ms + lease)
  redis.call('SET', KEYS[1], new_expiry, 'PX', lease)
  redis.call('SET', KEYS[2], new_expiry .. ' ' .. new_value, 'PX', lease)
end

if operation == 'acquire' then
  if held and not starts(value, entry) then return 0 end
  local token = math.max((tonumber(redis.call('GET', KEYS[3])) or 0) + 1, now, tonumber(ARGV[4]))
  redis.call('SET', KEYS[3], digits(token), 'PX', COUNTER_TTL)
  write(entry .. '|' .. digits(now_ms), ARGV[3])
  return token
elseif operation == 'renew' then
  if not starts(value, entry) or revoked(value) then return 0 end
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('PEXPIRE', KEYS[2], ARGV[3])
  write(value, ARGV[3])
elseif operation == 'release' then
  if starts(value, entry) then redis.call('DEL', KEYS[1], KEYS[2]) end
elseif operation == 'inspect' then
  return {now_ms, false, {held and {value or stored, left} or nil}}
elseif held then
  if starts(stored, 'shared|') or not owner_among(stored, 'foreign') then
    return redis.error_reply('ERR another strategy holds this key; force it with that strategy')
  end
  local owner = owner_among(value or stored, ARGV[2])
  if owner == 'foreign' then
    redis.call('DEL', KEYS[1])
  elseif owner and not revoked(value) then
    write(value .. '!', left_once_revoked(value, left))
  end
end
return 1
