-- The TairString commands that dlock uses, on a hash of `value` and `version`.
-- Versions are too large for Lua's numbers, so they are answered as text, not as integers.
-- Gives: a function of the key, and a list of the command and its arguments after the key
return function(key, words)
  local command = string.upper(words[1])
  local value, version = unpack(redis.call('HMGET', key, 'value', 'version'))

  local function options(first)
    local found, index = {}, first
    while words[index] do
      local name = string.upper(words[index])
      local is_flag = name == 'NX' or name == 'XX'
      found[name] = is_flag or words[index + 1]
      index = index + (is_flag and 1 or 2)
    end
    return found
  end

  local function put(new_value, given)
    redis.call('HSET', key, 'value', new_value)
    if given.ABS then redis.call('HSET', key, 'version', given.ABS) else redis.call('HINCRBY', key, 'version', 1) end
    if given.PX then redis.call('PEXPIRE', key, given.PX) else redis.call('PERSIST', key) end
  end

  if command == 'EXGET' then
    return value and {value, version}
  elseif command == 'EXSET' then
    local given = options(3)
    if (given.NX and value) or (given.XX and not value) then return false end
    if value and given.VER and given.VER ~= version then return redis.error_reply('ERR update version is stale') end
    put(words[2], given)
    return redis.status_reply('OK')
  elseif command == 'EXINCRBY' then
    local given = options(3)
    if given.XX and not value then return false end
    local sum = (value or 0) + words[2]
    if given.MAX and sum > tonumber(given.MAX) then
      return redis.error_reply('ERR increment or decrement would overflow')
    end
    put(string.format('%d', sum), given)
    return sum
  elseif not value then
    return -1
  elseif command == 'EXCAD' then
    return version == words[2] and redis.call('DEL', key) or 0
  elseif version ~= words[3] then
    return {redis.status_reply('CAS_FAILED'), value, version}
  end
  put(words[2], options(4))
  return {redis.status_reply('OK'), redis.status_reply(''), redis.call('HGET', key, 'version')}
end
