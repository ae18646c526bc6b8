-- Put before all else in the batch script: the three common cases of a lone operation, in straight
-- lines. An idle server's caches are cold, so setting up the general path costs more than these do.
-- Where it does not return, it has changed nothing. batch.lua has the keys, arguments and replies.
local letter, key, entry = ARGV[1], KEYS[3], ARGV[4]
local values = #letter == 1 and redis.call('MGET', KEYS[1], KEYS[2], key)
if values then
  local any_line, value = values[2], values[3]
  local is_release = letter == 'r' and value and string.find(value, entry, 1, true) == 1
  local is_acquire = (letter == 'w' or letter == 't') and not value and not any_line
  local line, next_entry, follower
  if is_release and any_line then
    line = string.sub(KEYS[2], 1, -2) .. ':' .. key
    next_entry, follower = unpack(redis.call('ZRANGE', line, '0', '1'))
  end
  if is_release and not next_entry then return redis.call('DEL', key) end

  if is_acquire or follower then
    local time = redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local token = math.max((tonumber(values[1]) or 0) + 1, now, ARGV[3])
    local token_text, since = string.format('%d', token), string.format('|%d', now / 1000)
    if is_acquire then
      if redis.call('SET', key, entry .. since, 'NX', 'PX', ARGV[2]) then
        redis.call('SET', KEYS[1], token_text, 'PX', '3600000')
        return token
      end
    else
      -- A hand-over, as in lock.lua, to a live exclusive waiter that listens on a channel.
      local inbox, lease = string.match(next_entry, '^|x|(%x+)|(%d+)|', 33)
      if inbox and (tonumber(redis.call('HGET', line .. '\255present', inbox)) or 0) * 1000 > now then
        redis.call('ZREM', line, next_entry)
        redis.call('SET', key, next_entry .. since, 'PX', lease)
        redis.call('SET', KEYS[1], token_text, 'PX', '3600000')
        redis.pcall('PUBLISH', string.match(line, '^[^\255]*\255') .. 'inbox:' .. inbox,
          token_text .. string.format(' %d ', #next_entry) .. next_entry .. key)
        return 1
      end
    end
  end
end

