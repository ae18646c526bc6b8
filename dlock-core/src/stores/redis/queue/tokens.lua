-- What one run of a script shares: its time, its tokens and where its helper keys are.
local now, last_token, helper_prefix

local function line_of(key)
  return helper_prefix .. 'line:' .. key
end

local function clock()
  now = now or micros()
  return math.floor(now / 1000)
end

local function next_token()
  now = now or micros()
  last_token = last_token < now and now or last_token + 1
  return last_token
end

