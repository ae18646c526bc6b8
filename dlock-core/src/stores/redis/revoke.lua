-- Put after common.lua in the scripts that revoke.

-- Whether a value's holder is among `owners`, a list of ids in which `foreign` is another client.
local function owner_among(value, owners)
  local owner = string.match(value, '^(%x+)[.%d]*|')
  owner = owner and #owner == 32 and shape_inbox_lease(value) and owner or 'foreign'
  return string.find(owners, owner, 1, true) and owner
end

-- A lock that is being kept past its guard has more time left than any guard trusts.
local function left_once_revoked(value, left)
  return math.min(left + 1, (select(3, shape_inbox_lease(value))))
end

