-- One acquire or release of an exclusive lock, in its usual cases. Lua makes a script's functions anew on
-- each run, which costs more than these cases do. docs/performance.md says what that is worth.
-- Where it does not return it has changed nothing, and batch.lua takes over.
-- KEYS, ARGV and replies: as in batch.lua
local call, letter, key, entry = redis.call, ARGV[1], KEYS[4], ARGV[6]
local stored = letter ~= '' and call('MGET', KEYS[1], KEYS[2], KEYS[3], key)
if stored and (stored[2] == ARGV[4] or not stored[2] and ARGV[5] == '0') then
  local value, line = stored[4], stored[1] and string.sub(KEYS[1], 1, -2) .. ':' .. key
  local is_ours = value and string.find(value, entry, 1, true) == 1
  local frees = letter == 'r' and is_ours
  local waiters = frees and line and call('ZRANGE', line, '0', '1')
  if frees and not (waiters and waiters[1]) then return call('DEL', key) end
  local takes = letter ~= 'r' and not value and not (line and call('EXISTS', line) == 1)
  local joins = letter == 'w' and line and value and not is_ours and string.sub(value, 33, 35) == '|x|'

  -- The time is the token unless one is ahead of it. Digits are compared as text, which is cheaper.
  local time = (frees or takes or joins) and call('TIME')
  local token = time and time[1] .. string.sub('00000' .. time[2], -6)
  if token and #token == 16 and token > (stored[3] or '') and token >= ARGV[3] then
    local now, reply = string.sub(token, 1, 13), nil
    if takes then
      reply = call('SET', key, entry .. '|' .. now, 'NX', 'PX', ARGV[2]) and token + 0
    else
      local waiter, present = frees and waiters[1] or entry, line .. '\255present'
      local inbox, lease = string.match(waiter, '^|x|(%w+)|(%d+)|', 33)
      local presence_left = inbox and (call('HGET', present, inbox) or 0) - now or -1
      if frees and presence_left >= 0 then
        call('ZREM', line, waiter)
        if not waiters[2] then call('DEL', present) end
        call('SET', key, waiter .. '|' .. now, 'PX', lease)
        require('inbox')(line, inbox, token, waiter, key)
        reply = 1
      elseif joins and require('presence').is_fresh(presence_left, ARGV[2])
        and call('ZADD', line, 'NX', token, entry) == 1 then
        call('PEXPIRE', line, require('presence').LONGEST)
        reply = {token + 0, token + 0, call('PTTL', key)}
      end
    end
    if reply then
      call('SET', KEYS[3], token, 'PX', '3600000')
      return reply
    end
  end
end
return require('batch')
