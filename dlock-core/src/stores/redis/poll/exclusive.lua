-- The rules of one exclusive lock, however it is stored.
-- KEYS: the lock; the `Locker`'s epoch; the token counter; a key for the format's own use.
--       Where an operation does not need one, the lock stands in its place.
-- ARGV: the operation; the epoch, or nothing where lateness does no harm; whether to store it; then
--   acquire  entry, lease in ms, lowest token  -> the token (1 if no lowest is given), or 0 if it is held
--   restore  entry, ms to keep it              -> 1, or 0 if it is another's or revoked
--   renew    start of the entry, lease in ms   -> 1, or 0 if it is not ours or revoked
--   release  start of the entry                -> 1
--   inspect                                    -> {now in ms, nil, {{value, ms to live}}}
--   revoke   owners                            -> 1
-- Gives: a function that runs the operation on a format, which is a table of
--   read()             the value, or false if the lock is free. It is called once, before the others
--   left()             the ms that the lock has to live
--   write(value, ms), extend(value, ms), delete()
--   is_misread()       optional: whether the value is one of ours in another format
local clock, values = require('clock'), require('values')
local operations = {}

local function create(format, entry, lease, mark)
  format.write(entry .. '|' .. clock.digits(clock.millis()) .. mark, lease)
end

local function extend(format, value, lease)
  if values.is_to_extend(format.left(), lease) then format.extend(value, lease) end
end

-- Redlock: an earlier attempt of the same owner gives way, in case its undoing was lost.
local function is_earlier_attempt(value, entry)
  local owner, attempt = string.match(entry, '^(%x+%.)(%d+)')
  return owner and values.starts(value, owner) and tonumber(string.match(value, '%.(%d+)')) < tonumber(attempt)
end

function operations.acquire(format, value, entry, lease, lowest_token)
  if values.starts(value, entry) then
    extend(format, value, lease)
  elseif not value then
    create(format, entry, lease, '')
  elseif is_earlier_attempt(value, entry) then
    create(format, entry, math.max(lease, format.left()), values.is_revoked(value) and '!' or '')
  else
    return 0
  end
  if not lowest_token then return 1 end
  local draw_token, save_tokens = require('tokens')(redis.call('GET', KEYS[3]), lowest_token)
  local token = draw_token()
  save_tokens()
  return token
end

function operations.renew(format, value, start, lease)
  if not values.may_renew(value, start) then return 0 end
  extend(format, value, lease)
  return 1
end

function operations.restore(format, value, entry, lease)
  if value then return operations.renew(format, value, entry, lease) end
  create(format, entry, lease, '')
  return 1
end

function operations.release(format, value, start)
  if values.starts(value, start) then format.delete() end
  return 1
end

function operations.inspect(format, value)
  return {clock.millis(), false, {value and {value, format.left()} or nil}}
end

function operations.revoke(format, value, owners)
  if not value then return 1 end
  if values.starts(value, 'shared|') then
    return redis.error_reply('ERR readers or permits hold this key; force it with the queue strategy')
  elseif format.is_misread and format.is_misread() then
    return redis.error_reply('ERR another strategy holds this key; force it with that strategy')
  end
  local revocation = require('revocation')
  local owner = revocation.owner(value)
  if not string.find(owners, owner, 1, true) then return 1 end
  if owner == 'foreign' then
    format.delete()
  elseif not values.is_revoked(value) then
    format.write(value .. '!', revocation.time_left(value, format.left()))
  end
  return 1
end

return function(format)
  return ARGV[2] ~= '' and require('epoch')(redis.call('GET', KEYS[2]), ARGV[2], ARGV[3])
    or operations[ARGV[1]](format, format.read(), unpack(ARGV, 4))
end
