-- Idempotency records. One starts with the version `1`, the state `R` or `D`, and a 32-byte
-- fingerprint. `R` goes on with a 32-digit owner and the retention in ms, `D` with the reply.
-- A claim is running while its time to live is above its retention, so no clock is stored.
-- KEYS: each operation's record
-- ARGV: one letter for each operation, then for each the claim's `R` value and a time to live in ms
-- The replies are in a list, unless there is only one:
--   c  claim, C  and take over an unknown outcome     1 claimed, {value, ms to live}, or -1 to ask again alone
--   l  claim, but create nothing, g  get              the same, or 0 if there is no record
--   n  renew, N  and recreate                         1, or 0 if it is not ours
--   d  done; the `D` value replaces the retention     the same
--   f  free, u  mark as unknown                       the same
local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub

-- A huge answer would stall the server, and look like silence to the connection.
local bytes_left = 262144

local function claim_or_get(letter, key, claim, ttl)
  -- A full server refuses this, but can still give the record that is in the way.
  local created = (letter == 'c' or letter == 'C') and redis.pcall('SET', key, claim, 'NX', 'PX', ttl)
  if created and created.ok then return 1 end
  if bytes_left < 0 then return -1 end
  local value = call('GET', key)
  if not value then return created or 0 end
  bytes_left = bytes_left - #value
  local left = call('PTTL', key)
  local abandoned = letter == 'C' and sub(value, 1, 34) == sub(claim, 1, 34)
    and left <= (tonumber(sub(value, 67)) or -2)
  if not abandoned and sub(value, 1, 66) ~= sub(claim, 1, 66) then return {value, left} end
  call('SET', key, claim, 'PX', ttl)
  return 1
end

local has_written
local function run(index)
  local letter, key, claim, ttl = sub(ARGV[1], index, index), KEYS[index], ARGV[2 * index], ARGV[2 * index + 1]
  if letter == 'c' or letter == 'C' or letter == 'l' or letter == 'g' then
    return claim_or_get(letter, key, claim, ttl)
  end
  local value, done = call('GET', key), letter == 'd' and sub(claim, 67)
  if value and sub(value, 1, 66) ~= sub(claim, 1, 66) then return value == done and 1 or 0 end
  if letter == 'f' then
    call('DEL', key)
  elseif done or (letter == 'N' and not value) then
    -- A full server lets a script write once it has begun with a write that takes no memory. That must
    -- not be a `DEL`: while its slot moves, a key that is gone cannot be written again.
    has_written = has_written or call('PEXPIRE', key, ttl)
    call('SET', key, done or claim, 'PX', ttl)
  else
    return call('PEXPIRE', key, ttl)
  end
  return 1
end

if #KEYS == 1 then return run(1) end
-- One key of the wrong type must not fail its neighbours.
local replies = {}
for index = 1, #KEYS do
  local succeeded, reply = pcall(run, index)
  replies[index] = succeeded and reply or redis.error_reply(type(reply) == 'table' and reply.err or reply)
end
return replies
