-- How long a process counts as alive for its waiters.
-- Gives: LONGEST, length(lease), is_fresh(ms left, lease)

-- A process that has not checked on its waiters for this long, or for half its lease, has lost them.
-- That is less than a renewed lock has left, so a crashed holder is not succeeded by its own waiter.
local LONGEST = '3000'

local function length(lease)
  return math.min(lease / 2, LONGEST)
end

-- In a crowd, another waiter of the same process has only just shown it.
local function is_fresh(left, lease)
  return left > 0.9 * length(lease)
end

return {LONGEST = LONGEST, length = length, is_fresh = is_fresh}
