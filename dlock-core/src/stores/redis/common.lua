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

