-- One idempotency record. It starts with the version `1`, the state `R` or `D`, and a 32-byte
-- fingerprint. `R` goes on with a 32-digit owner and the retention in ms, `D` with the reply.
-- A claim is running while its time to live is above its retention, so no clock is stored.
-- KEYS: the record
-- ARGV: the operation, the claim's `R` value, a time to live in ms, then
--   claim    may it create?, may it take over?  -> 1 claimed, 0 may not create, or {value, ms to live}
--   renew    may it recreate?                   -> 1, or 0 if it is not ours
--   done     the `D` value                      -> the same
--   free, unknown                               -> the same
--   get                                         -> {value, ms to live}, or 0
local operation, claim, ttl = ARGV[1], ARGV[2], ARGV[3]
if operation == 'claim' and ARGV[4] == '1' and redis.call('SET', KEYS[1], claim, 'NX', 'PX', ttl) then
  return 1
end

local value = redis.call('GET', KEYS[1])
local function shares(length)
  return value and string.sub(value, 1, length) == string.sub(claim, 1, length)
end
local ours = shares(66)

if operation == 'claim' or operation == 'get' then
  if not value then return 0 end
  local left = redis.call('PTTL', KEYS[1])
  local abandoned = ARGV[5] == '1' and shares(34) and left <= (tonumber(string.sub(value, 67)) or -2)
  if not (ours or abandoned) then return {value, left} end
  redis.call('SET', KEYS[1], claim, 'PX', ttl)
  return 1
end

if value and not ours then return operation == 'done' and value == ARGV[4] and 1 or 0 end
if not value and operation ~= 'done' and operation ~= 'free' and ARGV[4] ~= '1' then return 0 end
if operation == 'free' then
  redis.call('DEL', KEYS[1])
else
  -- A full server lets a script write once it has begun with a write that takes no memory. That must
  -- not be a `DEL`: while its slot moves, a key that is gone cannot be written again.
  redis.call('PEXPIRE', KEYS[1], ttl)
  if operation == 'done' or not value then
    redis.call('SET', KEYS[1], operation == 'done' and ARGV[4] or claim, 'PX', ttl)
  end
end
return 1
