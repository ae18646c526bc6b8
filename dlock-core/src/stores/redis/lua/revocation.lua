-- The rules of a forced release.
-- Gives: owner(value), time_left(value, ms to live)
local values = require('values')

-- The holder's id, or `foreign` for another library's lock.
local function owner(value)
  local id = string.match(value, '^(%x+)[.%d]*|')
  return id and #id == 32 and values.shape_inbox_lease(value) and id or 'foreign'
end

-- A lock that is being kept past its guard has more time left than any guard trusts.
local function time_left(value, left)
  return math.min(left + 1, (select(3, values.shape_inbox_lease(value))))
end

return {owner = owner, time_left = time_left}
