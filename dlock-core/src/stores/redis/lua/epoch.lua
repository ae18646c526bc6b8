-- Refuses a script that a later one from the same `Locker` has overtaken. epoch.rs says when that happens.
-- Takes: KEYS[2], the highest epoch that this `Locker` has stored here
-- Gives: a function of that key's value, the script's epoch, and `1` if that is to be stored.
--        It returns the error to reply with, or nil if the script may run.

-- Far longer than TCP goes on resending.
local EPOCH_TTL = '3600000'

return function(stored, epoch, is_to_be_stored)
  local lead = epoch - (tonumber(stored) or 0)
  if lead < 0 then return redis.error_reply('LATE a later message has overtaken this one') end
  if lead > 0 and is_to_be_stored == '1' then
    -- A full server lets a script write once it has begun with a write that takes no memory.
    redis.call('PEXPIRE', KEYS[2], EPOCH_TTL)
    redis.call('SET', KEYS[2], epoch, 'PX', EPOCH_TTL)
  end
end
