-- What a request can do to a lock, in every case. batch.lua lists the replies.
-- Gives: a function for each operation. It takes a `lock` from holders.lua, the entry, the lease in ms,
--        and `draw` from tokens.lua.
local holders, line, values = require('holders'), require('line'), require('values')
local operations = {}

-- The holders' count of permits, if the entry has another.
local function other_count(lock, entry)
  local ours, theirs = values.shape_inbox_lease(entry), holders.shared_shape(lock)
  return theirs ~= ours and values.starts(theirs, 'p') and values.starts(ours, 'p') and string.sub(theirs, 2)
end

-- The reply to a request that need not look at the line.
local function settled(lock, entry, lease, draw_token)
  -- It was sent before, or was handed the lock while it waited.
  if holders.value_of(lock, entry) then
    holders.extend(lock, entry, lease)
    return draw_token()
  end
  local theirs = other_count(lock, entry)
  return theirs and -theirs
end

-- A token, or the reply to one that must go on waiting. Any later grant has a token above its mark.
local function take_turn(lock, entry, place, draw_token)
  line.show_presence(lock, entry)
  local token, is_unfinished = line.hand_over(lock, draw_token, entry)
  return token or {place, draw_token(), is_unfinished and 0 or holders.next_expiry(lock)}
end

function operations.try(lock, entry, lease, draw_token)
  local reply = settled(lock, entry, lease, draw_token)
  if reply then return reply end
  local _, is_unfinished = line.hand_over(lock, draw_token)
  if is_unfinished and holders.has_room(lock, entry) then return redis.error_reply('TRYAGAIN the line is long') end
  if not (line.is_empty(lock) and holders.has_room(lock, entry)) then return 0 end
  holders.add(lock, entry, lease)
  return draw_token()
end

function operations.wait(lock, entry, lease, draw_token)
  return settled(lock, entry, lease, draw_token)
    or take_turn(lock, entry, line.join(lock, entry, draw_token()), draw_token)
end

-- Never joins the line, so it is harmless after the entry has left it.
function operations.check(lock, entry, _, draw_token)
  if holders.value_of(lock, entry) or other_count(lock, entry) then return 1 end
  local place = line.place_of(lock, entry)
  if not place then return 0 end
  local reply = take_turn(lock, entry, place, draw_token)
  return type(reply) == 'table' and reply or 1
end

function operations.renew(lock, entry, lease)
  if not values.may_renew(holders.value_of(lock, entry), entry) then return 0 end
  holders.extend(lock, entry, lease)
  return 1
end

-- It was granted before any that wait now, so it passes the line.
function operations.restore(lock, entry, lease)
  if holders.value_of(lock, entry) then return operations.renew(lock, entry, lease) end
  if not holders.has_room(lock, entry) then return 0 end
  holders.add(lock, entry, lease)
  return 1
end

function operations.release(lock, entry, _, draw_token)
  local was_exclusive = values.starts(lock.value, entry)
  if was_exclusive then
    -- Not deleted yet, since a successor's value takes its place.
    lock.value = false
  elseif not (holders.shared_shape(lock) and holders.drop_shared(lock, entry)) then
    line.leave(lock, entry)
  end
  line.hand_over(lock, draw_token)
  if was_exclusive and not lock.value then redis.call('DEL', lock.key) end
  return 1
end

return operations
