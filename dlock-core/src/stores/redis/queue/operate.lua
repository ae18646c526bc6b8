-- Looking at one lock, and revoking it.
-- KEYS: the lock
-- ARGV: the prefix of helper keys, then
--       `inspect`         -> {now in ms, waiters, {{value, ms to live}}}
--       `revoke`, owners  -> 1
helper_prefix = ARGV[1]
local lock = load(open(KEYS[1]))

local holders = {}
if shared_shape(lock.value) then
  local expiries = redis.call('ZRANGE', lock.holders, 0, -1, 'WITHSCORES')
  for index = 1, #expiries, 2 do
    holders[#holders + 1] = {holding(lock, expiries[index]), expiries[index + 1] - clock()}
  end
elseif lock.value then
  holders[1] = {lock.value, redis.call('PTTL', lock.key)}
end
if ARGV[2] == 'inspect' then return {clock(), redis.call('ZCARD', lock.line), holders} end

for _, holder in ipairs(holders) do
  local value = holder[1]
  local owner = owner_among(value, ARGV[3])
  if owner == 'foreign' then
    redis.call('DEL', lock.key)
  elseif owner and not revoked(value) then
    local entry, since = string.match(value, '^(.*)|(%d+)$')
    extend(lock, entry, left_once_revoked(value, holder[2]))
    if shared_shape(lock.value) then
      redis.call('HSET', lock.since, entry, since .. '!')
    else
      redis.call('APPEND', lock.key, '!')
    end
    tell(select(2, shape_inbox_lease(value)), 'revoked')
  end
end
return 1
