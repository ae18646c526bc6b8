-- Put before all else in the batch script: the common cases of a lone operation, in straight lines.
-- An idle server's caches are cold, so setting up the general path costs more than these do.
-- Where it does not return, it has changed nothing. batch.lua has the keys, arguments and replies.
local values = #ARGV[1] == 1 and redis.call('MGET', KEYS[1], KEYS[2], KEYS[3])
if values then
  local letter, key, entry, any_line, value = ARGV[1], KEYS[3], ARGV[4], values[2], values[3]
  local is_ours = value and string.find(value, entry, 1, true) == 1
  local line = any_line and string.sub(KEYS[2], 1, -2) .. ':' .. key
  local next_entry, follower
  if letter == 'r' and is_ours then
    if line then next_entry, follower = unpack(redis.call('ZRANGE', line, '0', '1')) end
    if not next_entry then return redis.call('DEL', key) end
  end
  local is_free = (letter == 'w' or letter == 't') and not value and not line
  local joins = letter == 'w' and line and value and not is_ours and not string.find(value, '^shared|')

  -- The time is the token unless a token is ahead of it. Digits are compared as text, which is cheaper.
  local time = (is_free or joins or follower) and redis.call('TIME')
  local token = time and time[1] .. string.sub('00000' .. time[2], -6)
  if token and #token == 16 and token > (values[1] or '') and token >= ARGV[3] then
    local now = string.sub(token, 1, 13)
    if is_free then
      if redis.call('SET', key, entry .. '|' .. now, 'NX', 'PX', ARGV[2]) then
        redis.call('SET', KEYS[1], token, 'PX', '3600000')
        return token + 0
      end
    else
      -- As in lock.lua, but only for an exclusive waiter that listens on a channel.
      local inbox, lease = string.match(next_entry or entry, '^|x|(%x+)|(%d+)|', 33)
      local present_for = inbox and (redis.call('HGET', line .. '\255present', inbox) or 0) - now or 0
      if joins then
        -- Its process has only just shown its presence, which also gave the line its time to live.
        if present_for > 0.9 * math.min(ARGV[2] / 2, 3000) and redis.call('ZADD', line, 'NX', token, entry) == 1 then
          redis.call('SET', KEYS[1], token, 'PX', '3600000')
          return {token + 0, token + 0, redis.call('PTTL', key)}
        end
      elseif present_for > 0 then
        redis.call('ZREM', line, next_entry)
        redis.call('SET', key, next_entry .. '|' .. now, 'PX', lease)
        redis.call('SET', KEYS[1], token, 'PX', '3600000')
        redis.pcall('PUBLISH', string.match(line, '^[^\255]*\255') .. 'inbox:' .. inbox,
          token .. string.format(' %d ', #next_entry) .. next_entry .. key)
        return 1
      end
    end
  end
end

