-- One lock with its line of waiters, for the cases that the fast path in batch.lua leaves.
--   lock.key      string: an exclusive holder's value, or `shared|<shape>` while others hold it
--   lock.line     sorted set: waiting entries, by arrival
--   lock.present  hash: inbox -> until when it counts as alive, for each process that has waiters here
--   lock.holders  sorted set: shared holders' entries, by expiry
--   lock.since    hash: shared holder's entry -> time of the grant, and `!` once revoked

-- A process that has not checked on its waiters for this long, or for half its lease, has lost them.
-- That is less than a renewed lock has left, so a crashed holder is not succeeded by its own waiter.
local PRESENCE = '3000'

local function open(key)
  local line = line_of(key)
  return {key = key, line = line, present = line .. '\255present',
    holders = line .. '\255holders', since = line .. '\255since'}
end

local function shared_shape(value)
  return value and string.match(value, '^shared|(.*)')
end

-- An inbox is a list for a pooled connection, which cannot subscribe, and else a channel.
-- A refusal must not fail the script: the message only saves its reader a check.
local function tell(inbox, message)
  local inbox_prefix = string.match(helper_prefix, '^[^\255]*\255') .. 'inbox:'
  if starts(inbox, 'list') then
    redis.pcall('RPUSH', inbox_prefix .. inbox, message)
    redis.pcall('PEXPIRE', inbox_prefix .. inbox, PRESENCE)
  elseif inbox ~= '' then
    redis.pcall('PUBLISH', inbox_prefix .. inbox, message)
  end
end

-- Makes the lock last exactly as long as its last shared holder.
local function fit_to_holders(lock)
  local last = redis.call('ZRANGE', lock.holders, -1, -1, 'WITHSCORES')[2]
  if not last then
    redis.call('DEL', lock.key, lock.since)
    lock.value = false
    return
  end
  for _, key in ipairs({lock.key, lock.holders, lock.since}) do redis.call('PEXPIREAT', key, last) end
end

local function drop_holder(lock, entry)
  redis.call('HDEL', lock.since, entry)
  return redis.call('ZREM', lock.holders, entry) == 1
end

local function load(lock, known_value)
  lock.value = known_value or redis.call('GET', lock.key)
  if shared_shape(lock.value) then
    local expired = redis.call('ZRANGEBYSCORE', lock.holders, 0, clock() - 1)
    for _, entry in ipairs(expired) do drop_holder(lock, entry) end
    if expired[1] then fit_to_holders(lock) end
  end
  return lock
end

-- The value of the entry's hold, if it has one.
local function holding(lock, entry)
  if not shared_shape(lock.value) then return starts(lock.value, entry) and lock.value end
  local since = redis.call('HGET', lock.since, entry)
  return since and entry .. '|' .. since
end

local function has_room(lock, shape)
  if not lock.value then return true end
  if shared_shape(lock.value) ~= shape then return false end
  return shape == 's' or redis.call('ZCARD', lock.holders) < tonumber(string.sub(shape, 2))
end

local function extend(lock, entry, lease)
  if not shared_shape(lock.value) then return redis.call('PEXPIRE', lock.key, lease) end
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('HDEL', lock.since, '')
  redis.call('ZADD', lock.holders, clock() + lease, entry)
  fit_to_holders(lock)
end

local function grant(lock, entry)
  local shape, _, lease = shape_inbox_lease(entry)
  if shape == 'x' then
    lock.value = entry .. '|' .. digits(clock())
    redis.call('SET', lock.key, lock.value, 'PX', lease)
  else
    if not lock.value then
      lock.value = 'shared|' .. shape
      redis.call('SET', lock.key, lock.value, 'PX', lease)
      redis.call('DEL', lock.holders, lock.since)
    end
    redis.call('HSET', lock.since, entry, digits(clock()))
    extend(lock, entry, lease)
  end
  return next_token()
end

local function show_presence(lock, entry)
  local _, inbox, lease = shape_inbox_lease(entry)
  redis.call('HSET', lock.present, inbox, digits(clock() + math.min(lease / 2, PRESENCE)))
  redis.call('PEXPIRE', lock.present, PRESENCE)
  redis.call('PEXPIRE', lock.line, PRESENCE)
  redis.call('SET', helper_prefix .. 'lines', '', 'PX', PRESENCE)
end

-- Lets in as many from the head of the line as fit, and drops those whose process is gone.
-- Each is told by a message, but for `asker`, whose token is returned.
local function hand_over(lock, asker)
  local askers_token
  while not lock.value or shared_shape(lock.value) do
    local entry, follower = unpack(redis.call('ZRANGE', lock.line, '0', '1'))
    if not entry then break end
    local shape, inbox = shape_inbox_lease(entry)
    local is_present = (tonumber(redis.call('HGET', lock.present, inbox)) or 0) >= clock()
    if is_present and not has_room(lock, shape) then break end
    redis.call('ZREM', lock.line, entry)
    if not follower then redis.call('DEL', lock.present) end
    if not is_present then
      redis.call('HDEL', lock.present, inbox)
    elseif entry == asker then
      askers_token = grant(lock, entry)
    else
      tell(inbox, digits(grant(lock, entry)) .. ' ' .. digits(#entry) .. ' ' .. entry .. lock.key)
    end
  end
  return askers_token
end

-- Any grant after this reply has a token above its mark.
local function still_waiting(lock, place)
  local soonest = shared_shape(lock.value) and redis.call('ZRANGE', lock.holders, 0, 0, 'WITHSCORES')[2]
  return {place, next_token(), soonest and soonest - clock() or redis.call('PTTL', lock.key)}
end

