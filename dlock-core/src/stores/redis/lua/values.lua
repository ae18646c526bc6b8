-- The text of a held lock: `entry|since`, with `!` at the end once revoked. entry.rs defines an entry.
-- Gives: the functions below. A value is false for a lock that is free.
local values, find = {}, string.find

-- `start` is an entry, or as much of one as names its owner.
function values.starts(value, start)
  return value and find(value, start, 1, true) == 1
end

function values.is_revoked(value)
  return string.byte(value, -1) == 33
end

function values.may_renew(value, start)
  return values.starts(value, start) and not values.is_revoked(value)
end

-- A lock is never shortened, since a message may be older than one that asked for more.
function values.is_to_extend(left, lease)
  return left < tonumber(lease)
end

function values.shape_inbox_lease(entry)
  return string.match(entry, '^[^|]*|([^|]*)|([^|]*)|(%d+)|')
end

return values
