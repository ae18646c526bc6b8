-- The time and the tokens of one run of a script.
local now, last_token, inbox_prefix

local function clock()
  now = now or micros()
  return math.floor(now / 1000)
end

local function next_token()
  now = now or micros()
  last_token = last_token < now and now or last_token + 1
  return last_token
end

