-- One acquire or release of an exclusive lock while no lock has a line, which is most of a quiet service's
-- work. It spares them the set-up of batch.lua, and leaves all else to that file. docs/performance.md
-- says what that is worth.
-- KEYS, ARGV and replies: as in batch.lua
local letter = ARGV[1]
local stored = letter ~= '' and redis.call('MGET', KEYS[1], KEYS[2], KEYS[3], KEYS[4])
if stored and not stored[1] and (stored[2] == ARGV[4] or not stored[2] and ARGV[5] == '0') then
  if letter == 'r' then
    if stored[4] and string.find(stored[4], ARGV[6], 1, true) == 1 then return redis.call('DEL', KEYS[4]) end
  elseif not stored[4] then
    -- The time is the token unless one is ahead of it. Digits are compared as text, which is cheaper.
    local time = redis.call('TIME')
    local token = time[1] .. string.sub('00000' .. time[2], -6)
    if #token == 16 and token > (stored[3] or '') and token >= ARGV[3]
      and redis.call('SET', KEYS[4], ARGV[6] .. '|' .. string.sub(token, 1, 13), 'NX', 'PX', ARGV[2]) then
      redis.call('SET', KEYS[3], token, 'PX', '3600000')
      return token + 0
    end
  end
end
return require('batch')
