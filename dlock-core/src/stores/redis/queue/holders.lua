-- Who holds one lock.
-- Gives: the functions below. `open` makes the `lock` that the others take, a table of
--   value    what `key` holds now, or false
--   key      string: an exclusive holder's value, or `shared|<shape>` while readers or permits hold it
--   holders  sorted set: shared holders' entries, by expiry
--   since    hash: shared holder's entry -> time of the grant, and `!` once revoked
--   line, present   the keys of line.lua
local clock, values = require('clock'), require('values')
local holders = {}

-- The rest are dropped by later operations, so that none takes longer with a crowd.
local MOST_EXPIRED = '64'

function holders.shared_shape(lock)
  return lock.value and string.match(lock.value, '^shared|(.*)')
end

-- Makes the lock last exactly as long as its last shared holder.
local function fit(lock)
  local last = redis.call('ZRANGE', lock.holders, '-1', '-1', 'WITHSCORES')[2]
  if last and tonumber(last) > clock.millis() then
    for _, key in ipairs({lock.key, lock.holders, lock.since}) do redis.call('PEXPIREAT', key, last) end
  else
    redis.call('UNLINK', lock.key, lock.holders, lock.since)
    lock.value = false
  end
end

-- Says whether any of these entries was a shared holder.
function holders.drop_shared(lock, ...)
  if redis.call('ZREM', lock.holders, ...) == 0 then return false end
  redis.call('HDEL', lock.since, ...)
  fit(lock)
  return true
end

function holders.open(key, line, known_value)
  local lock = {value = known_value or redis.call('GET', key), key = key, line = line,
    present = line .. '\255present', holders = line .. '\255holders', since = line .. '\255since'}
  if holders.shared_shape(lock) then
    local expired = redis.call('ZRANGEBYSCORE', lock.holders, '0', clock.millis() - 1, 'LIMIT', '0', MOST_EXPIRED)
    if expired[1] then holders.drop_shared(lock, unpack(expired)) end
  end
  return lock
end

-- The value of the entry's hold, if it has one.
function holders.value_of(lock, entry)
  if not holders.shared_shape(lock) then return values.starts(lock.value, entry) and lock.value end
  local since = redis.call('HGET', lock.since, entry)
  return since and entry .. '|' .. since
end

function holders.has_room(lock, entry)
  if not lock.value then return true end
  local shape = values.shape_inbox_lease(entry)
  if holders.shared_shape(lock) ~= shape then return false end
  return shape == 's' or redis.call('ZCARD', lock.holders) < tonumber(string.sub(shape, 2))
end

-- The ms that the entry's hold has to live.
function holders.time_left(lock, entry)
  if not holders.shared_shape(lock) then return redis.call('PTTL', lock.key) end
  return (redis.call('ZSCORE', lock.holders, entry) or 0) - clock.millis()
end

-- The ms until the first hold ends, or a negative number if none will.
function holders.next_expiry(lock)
  if not holders.shared_shape(lock) then return redis.call('PTTL', lock.key) end
  local soonest = redis.call('ZRANGE', lock.holders, '0', '0', 'WITHSCORES')[2]
  return soonest and math.max(soonest - clock.millis(), 0) or -1
end

local function set_time_left(lock, entry, lease)
  if not holders.shared_shape(lock) then return redis.call('PEXPIRE', lock.key, lease) end
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('HDEL', lock.since, '')
  redis.call('ZADD', lock.holders, clock.millis() + lease, entry)
  fit(lock)
end

function holders.extend(lock, entry, lease)
  if values.is_to_extend(holders.time_left(lock, entry), lease) then set_time_left(lock, entry, lease) end
end

-- The lock must have room for the entry.
function holders.add(lock, entry, lease)
  local shape, since = values.shape_inbox_lease(entry), clock.digits(clock.millis())
  if not lock.value then
    lock.value = shape == 'x' and entry .. '|' .. since or 'shared|' .. shape
    redis.call('SET', lock.key, lock.value, 'PX', lease)
    if shape == 'x' then return end
    redis.call('UNLINK', lock.holders, lock.since)
  end
  redis.call('HSET', lock.since, entry, since)
  set_time_left(lock, entry, lease)
end

-- Marks the hold that has this value, and leaves it `left` ms.
function holders.revoke(lock, value, left)
  local entry, since = string.match(value, '^(.*)|(%d+)$')
  set_time_left(lock, entry, left)
  if holders.shared_shape(lock) then
    redis.call('HSET', lock.since, entry, since .. '!')
  elseif lock.value then
    redis.call('APPEND', lock.key, '!')
  end
end

return holders
