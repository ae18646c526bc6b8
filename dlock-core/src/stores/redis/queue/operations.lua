-- What a request can do to a loaded lock. batch.lua lists the replies.

-- The holders' count of permits, if the entry has another.
local function other_count(lock, entry)
  local ours, theirs = shape_inbox_lease(entry), shared_shape(lock.value)
  return theirs ~= ours and starts(theirs, 'p') and starts(ours, 'p') and string.sub(theirs, 2)
end

local function acquire(lock, entry, waits)
  -- The request was sent before, or was handed the lock while it waited.
  if holding(lock, entry) then return grant(lock, entry) end
  local theirs = other_count(lock, entry)
  if theirs then return -theirs end
  if not waits then
    hand_over(lock)
    return redis.call('EXISTS', lock.line) == 0 and has_room(lock, shape_inbox_lease(entry))
      and grant(lock, entry) or 0
  end
  local place = next_token()
  if redis.call('ZADD', lock.line, 'NX', digits(place), entry) == 0 then
    place = tonumber(redis.call('ZSCORE', lock.line, entry))
  end
  show_presence(lock, entry)
  return hand_over(lock, entry) or still_waiting(lock, place)
end

-- Never joins the line, so it is harmless after the entry has left it.
local function check(lock, entry)
  if holding(lock, entry) or other_count(lock, entry) then return 1 end
  local place = tonumber(redis.call('ZSCORE', lock.line, entry))
  if not place then return 0 end
  show_presence(lock, entry)
  return hand_over(lock, entry) and 1 or still_waiting(lock, place)
end

local function renew(lock, entry, lease)
  local value = holding(lock, entry)
  if not value or revoked(value) then return 0 end
  extend(lock, entry, lease)
  return 1
end

local function release(lock, entry)
  if starts(lock.value, entry) then
    -- A successor's value takes its place.
    lock.value = false
    hand_over(lock)
    if not lock.value then redis.call('DEL', lock.key) end
    return 1
  end
  if shared_shape(lock.value) and drop_holder(lock, entry) then
    fit_to_holders(lock)
  elseif redis.call('ZREM', lock.line, entry) == 1 and redis.call('EXISTS', lock.line) == 0 then
    redis.call('DEL', lock.present)
  end
  hand_over(lock)
  return 1
end

local operations = {acquire = acquire, check = check, renew = renew, release = release}
return function(name, key, known_value, ...)
  return operations[name](load(open(key), known_value), ...)
end
