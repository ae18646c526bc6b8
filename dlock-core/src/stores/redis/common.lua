-- Put before every lock script. A value is `entry|since`, with `!` at the end once revoked.

-- Longer than any step back that a server's clock is expected to take.
local COUNTER_TTL = '3600000'

-- `..` and `tostring` keep 14 digits, which would corrupt a token.
local function digits(number)
  return string.format('%d', number)
end

local function micros()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function starts(value, start)
  return value and string.find(value, start, 1, true) == 1
end

local function revoked(value)
  return string.byte(value, -1) == 33
end

local function shape_inbox_lease(entry)
  return string.match(entry, '^[^|]*|([^|]*)|([^|]*)|(%d+)|')
end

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

