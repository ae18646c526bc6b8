-- Runs a script on a server that evicts keys which have a time to live. Between scripts our keys have
-- none, and their deadlines are in a sorted set for each slot. While a script runs they have it back, so
-- no script knows of this. Nothing is evicted in the middle of one.
-- Takes: KEYS, which are the script's and then, in the same order, the sorted set of each
-- Gives: a function that runs the script's body. It sets `ARGV.is_full` if the server is out of memory,
--        since its own writes keep the server from saying so.
-- luacheck: globals KEYS ARGV
local scripts_keys = KEYS
local KEYS, count = {unpack(scripts_keys)}, #scripts_keys / 2
for n = count + 1, 2 * count do scripts_keys[n] = nil end

-- The deadline that the key is to have, or nil for another library's lock, which is left as it is.
local function if_ours(n, deadline)
  if string.find(KEYS[n], '\255', 1, true) then return deadline end
  local value = redis.pcall('GET', KEYS[n])
  if type(value) == 'table' then
    local is_tair, found = pcall(function() return redis.call('EXGET', KEYS[n]) end)
    value = is_tair and found and found[1]
  end
  local timestamp = tonumber(value or '')
  if timestamp then return timestamp <= deadline and deadline < timestamp + 1000 and timestamp or nil end
  local is_ours = value and (string.find(value, '^shared|') or require('revocation').owner(value) ~= 'foreign')
  return is_ours and deadline or nil
end

-- The release that wrote it takes a claim with no time to live for one that has crashed.
local function is_record_of_version_1(n)
  return string.find(KEYS[n], '\255record:', 1, true) and redis.pcall('GETRANGE', KEYS[n], 0, 0) == '1'
end

local distinct, deadlines = {}, {}

local function give_back_times_to_live()
  local is_seen = {}
  for n = 1, count do
    if not is_seen[KEYS[n]] then
      is_seen[KEYS[n]], distinct[#distinct + 1] = true, n
      local stored = redis.call('PTTL', KEYS[n]) == -1 and redis.call('ZSCORE', KEYS[count + n], KEYS[n])
      deadlines[n] = stored and if_ours(n, tonumber(stored))
      if deadlines[n] then
        if ARGV.is_full == nil then ARGV.is_full = redis.pcall('SETNX', KEYS[count + n], '') ~= 0 end
        redis.call('PEXPIREAT', KEYS[n], deadlines[n])
      end
    end
  end
end

local function take_times_to_live()
  local left, now = {}, nil
  for _, n in ipairs(distinct) do left[n] = redis.call('PTTL', KEYS[n]) end
  for _, n in ipairs(distinct) do
    -- Read after them all, so that no deadline comes early.
    now = now or left[n] >= 0 and redis.call('TIME')
    local deadline = left[n] >= 0 and if_ours(n, now[1] * 1000 + math.floor(now[2] / 1000) + left[n])
    if deadline and not is_record_of_version_1(n) then
      -- Nor may rounding add up to a later one.
      if deadlines[n] and math.abs(deadline - deadlines[n]) <= 1 then deadline = deadlines[n] end
      redis.call('PERSIST', KEYS[n])
      redis.call('ZADD', KEYS[count + n], deadline, KEYS[n])
    elseif deadlines[n] then
      redis.call('ZREM', KEYS[count + n], KEYS[n])
    end
  end
end

return function(body)
  give_back_times_to_live()
  local succeeded, reply = pcall(body)
  take_times_to_live()
  if not succeeded then error(reply, 0) end
  return reply
end
