-- One lock as a plain string.
-- KEYS: the lock; for `acquire` also the token counter
-- ARGV: the operation, then
--   acquire  entry, lease in ms, lowest token  -> the token, or 0 if it is held
--   renew    start of the entry, lease in ms   -> 1, or 0 if it is not ours
--   release  start of the entry                -> 1
--   inspect                                    -> {now in ms, nil, {{value, ms to live}}}
--   revoke   owners                            -> 1
local operation, entry = ARGV[1], ARGV[2]
local value = redis.call('GET', KEYS[1])

if operation == 'acquire' then
  if value and not starts(value, entry) then
    -- Redlock: an earlier attempt of the same owner gives way, in case its undoing was lost.
    local owner, attempt = string.match(entry, '^(%x+%.)(%d+)')
    local earlier = owner and starts(value, owner) and string.match(value, '%.(%d+)')
    if not earlier or tonumber(earlier) > tonumber(attempt) then return 0 end
  end
  local now = micros()
  local token = math.max((tonumber(redis.call('GET', KEYS[2])) or 0) + 1, now, tonumber(ARGV[4]))
  redis.call('SET', KEYS[2], digits(token), 'PX', COUNTER_TTL)
  redis.call('SET', KEYS[1], entry .. '|' .. digits(now / 1000), 'PX', ARGV[3])
  return token
elseif operation == 'renew' then
  if not starts(value, entry) or revoked(value) then return 0 end
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
elseif operation == 'release' then
  if starts(value, entry) then redis.call('DEL', KEYS[1]) end
elseif operation == 'inspect' then
  return {micros() / 1000, false, {value and {value, redis.call('PTTL', KEYS[1])} or nil}}
elseif value then
  if starts(value, 'shared|') then
    return redis.error_reply('ERR readers or permits hold this key; force it with the queue strategy')
  end
  local owner = owner_among(value, ARGV[2])
  if owner == 'foreign' then
    redis.call('DEL', KEYS[1])
  elseif owner and not revoked(value) then
    redis.call('SET', KEYS[1], value .. '!', 'PX', left_once_revoked(value, redis.call('PTTL', KEYS[1])))
  end
end
return 1
