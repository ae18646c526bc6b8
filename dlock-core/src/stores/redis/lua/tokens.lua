-- Fencing tokens.
-- Takes: KEYS[3], the counter
-- Gives: a function of the counter's value and the lowest token, which gives draw() and save()
local clock = require('clock')

-- Longer than any step back that a server's clock is expected to take.
local COUNTER_TTL = '3600000'

return function(stored, lowest)
  local first = math.max(tonumber(stored) or 0, lowest - 1)
  local last = first

  local function draw()
    last = last > first and last + 1 or math.max(last + 1, clock.micros())
    return last
  end

  local function save()
    if last > first then redis.call('SET', KEYS[3], clock.digits(last), 'PX', COUNTER_TTL) end
  end

  return draw, save
end
