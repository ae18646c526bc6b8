-- The server's time, which stands still for one run of a script.
-- Gives: micros(), millis(), digits(number)
local now

local function micros()
  if not now then
    local time = redis.call('TIME')
    now = time[1] * 1000000 + time[2]
  end
  return now
end

local function millis()
  return math.floor(micros() / 1000)
end

-- `..` and `tostring` keep 14 digits, which would corrupt a time or a token.
local function digits(number)
  return string.format('%d', number)
end

return {micros = micros, millis = millis, digits = digits}
