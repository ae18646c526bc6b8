-- Looking at one lock, and revoking its holders, a page at a time.
-- KEYS: the lock; the `Locker`'s epoch, or for `inspect` the lock again; the lock's line; its other keys
-- ARGV: `inspect`, a cursor that starts and ends at 0  -> {now in ms, waiters, {{value, ms to live}}, cursor}
--       `revoke`, the epoch, values from one page      -> 1
local clock, holders, values = require('clock'), require('holders'), require('values')
local lock = holders.open(KEYS[1], KEYS[3])

local PAGE = '256'

local function inspect(cursor)
  local found, next_cursor = {}, '0'
  if holders.shared_shape(lock) then
    local page
    next_cursor, page = unpack(redis.call('HSCAN', lock.since, cursor, 'COUNT', PAGE))
    for index = 1, #page, 2 do
      local left = holders.time_left(lock, page[index])
      if left >= 0 then found[#found + 1] = {page[index] .. '|' .. page[index + 1], left} end
    end
  elseif lock.value and cursor == '0' then
    found[1] = {lock.value, holders.time_left(lock)}
  end
  return {clock.millis(), redis.call('ZCARD', lock.line), found, next_cursor}
end

local function revoke(...)
  local revocation, is_told = require('revocation'), {}
  for _, value in ipairs({...}) do
    local entry = revocation.owner(value) ~= 'foreign' and string.match(value, '^(.*)|%d+$')
    if entry and holders.value_of(lock, entry) == value then
      holders.revoke(lock, value, revocation.time_left(value, holders.time_left(lock, entry)))
      local _, inbox = values.shape_inbox_lease(entry)
      if not is_told[inbox] then require('inbox')(lock.line, inbox, 'revoked') end
      is_told[inbox] = true
    elseif lock.value == value and revocation.owner(value) == 'foreign' then
      redis.call('DEL', lock.key)
    end
  end
  return 1
end

if ARGV[1] == 'inspect' then return inspect(ARGV[2]) end
return require('epoch')(redis.call('GET', KEYS[2]), ARGV[2], '1') or revoke(unpack(ARGV, 3))
