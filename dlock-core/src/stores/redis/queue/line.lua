-- Who waits for one lock, and handing it to them.
-- Takes: KEYS[1], a flag that exists while any lock has a line, and a `lock` from holders.lua with
--   line     sorted set: waiting entries, by arrival
--   present  hash: inbox -> until when it counts as alive, for each process that has waiters here
-- Gives: the functions below
local clock, holders, values = require('clock'), require('holders'), require('values')
local line = {}

-- How many more waiters this run may take off lines. The server does nothing else meanwhile.
local steps_left = 256

-- The token that tells a waiter to ask again.
local ASK_AGAIN = 0

function line.is_empty(lock)
  return redis.call('EXISTS', lock.line) == 0
end

function line.place_of(lock, entry)
  return tonumber(redis.call('ZSCORE', lock.line, entry))
end

-- Gives the entry's place, which is the one that it already has, if any.
function line.join(lock, entry, place)
  return redis.call('ZADD', lock.line, 'NX', clock.digits(place), entry) == 1 and place or line.place_of(lock, entry)
end

function line.leave(lock, entry)
  if redis.call('ZREM', lock.line, entry) == 1 and line.is_empty(lock) then redis.call('DEL', lock.present) end
end

local function presence_left(lock, inbox)
  return (redis.call('HGET', lock.present, inbox) or 0) - clock.millis()
end

function line.show_presence(lock, entry)
  local _, inbox, lease = values.shape_inbox_lease(entry)
  local presence = require('presence')
  redis.call('PEXPIRE', lock.line, presence.LONGEST)
  if presence.is_fresh(presence_left(lock, inbox), lease) then return end
  redis.call('HSET', lock.present, inbox, clock.digits(clock.millis() + presence.length(lease)))
  redis.call('PEXPIRE', lock.present, presence.LONGEST)
  redis.call('SET', KEYS[1], '', 'PX', presence.LONGEST)
end

local function tell(lock, inbox, entry, token)
  require('inbox')(lock.line, inbox, clock.digits(token), entry, lock.key)
end

-- Lets in as many from the head of the line as fit, and drops those whose process is gone.
-- Each is told by a message, but for `asker`, whose token is returned. The second result says that
-- this run had no steps left, and has asked the head of the line to go on.
function line.hand_over(lock, draw_token, asker)
  local askers_token
  while not lock.value or holders.shared_shape(lock) do
    local entry, follower = unpack(redis.call('ZRANGE', lock.line, '0', '1'))
    if not entry then break end
    local _, inbox, lease = values.shape_inbox_lease(entry)
    local is_present = presence_left(lock, inbox) >= 0
    if is_present and not holders.has_room(lock, entry) then break end
    if steps_left == 0 then
      tell(lock, inbox, entry, ASK_AGAIN)
      return askers_token, true
    end
    steps_left = steps_left - 1
    redis.call('ZREM', lock.line, entry)
    if not follower then redis.call('DEL', lock.present) end
    if is_present then
      holders.add(lock, entry, lease)
      if entry == asker then askers_token = draw_token() else tell(lock, inbox, entry, draw_token()) end
    else
      redis.call('HDEL', lock.present, inbox)
    end
  end
  return askers_token, false
end

return line
