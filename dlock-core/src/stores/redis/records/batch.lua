-- Idempotency records. docs/contributing/record-format.md has the format.
-- KEYS: each operation's record
-- ARGV: one letter for each operation, then for each the claim's `R` value and a time to live in ms.
--   An operation with a reply has the first 66 bytes of the `R` value, and then the `D` value.
-- Gives a list with a reply for each operation, unless there is only one:
--   c  claim, C  and take over an unknown outcome   1 claimed, {value, ms to live}, 0 nothing, or see below
--   l  claim, but create nothing, g  get            the same
--   h  get the start of the value                   {start, ms to live}, or 0
--   n  renew, N  over another's claim               1, or 0 if it was refused
--   d  done, D  over another's claim                the same
--   u  mark as unknown, U  over another's claim     the same
--   f  free, w  and bar the owner                   the same
--   s  settle as done, S  as free                   the same
-- In place of a finished record that is longer than LARGE, a claim or get gives minus its length.
local LARGE, LARGE_DIGITS = 16384, '16384'
local ASK_ALONE, FULL = -1, -2
local KEYS, ARGV, redis, sub = KEYS, ARGV, redis, string.sub

-- A huge answer would stall the server, and look like silence to the connection.
local bytes_left = 262144

-- The owners that a value bars, as one text.
local function bars(value)
  local kind = value and sub(value, 1, 2)
  if kind == '2F' then return sub(value, 3) end
  if kind == '2R' or kind == '2U' then return sub(value, 82 + (tonumber(sub(value, 78, 81)) or #value)) end
  return ''
end

local function is_barred(value, claim)
  return string.find(bars(value), sub(claim, 35, 66), 1, true) ~= nil
end

local function is_claim(kind)
  return kind == '2R' or kind == '2U' or kind == '1R'
end

-- A claim is running while its time to live is above its retention, so no clock is compared. One that has
-- none was spared by another client, and may well be running.
local function is_unknown(i, value)
  local kind = sub(value, 1, 2)
  if kind == '2U' or not is_claim(kind) then return kind == '2U' end
  local left = redis.call('PTTL', KEYS[i])
  return left ~= -1 and left <= (tonumber(sub(value, 67, 77)) or -2)
end

-- Of a large finished record only the start, since copying it into the script would stall the server.
local function read(i)
  local start = redis.call('GETRANGE', KEYS[i], '0', LARGE_DIGITS)
  if start == '' or #start > LARGE and sub(start, 2, 2) ~= 'D' then return redis.call('GET', KEYS[i]) end
  return start, #start > LARGE
end

-- A full server lets a script write once it has begun with a write that takes no memory. That must
-- not be a `DEL`: while its slot moves, a key that is gone cannot be written again.
local function write(i, value, ttl)
  if redis.pcall('SET', KEYS[i], value, 'PX', ttl).ok then return 1 end
  redis.call('PEXPIRE', KEYS[i], ttl)
  redis.call('SET', KEYS[i], value, 'PX', ttl)
  return 1
end

local function claim_or_get(i, letter, claim, ttl)
  -- A full server refuses this, but can still give the record that is in the way.
  local created = (letter == 'c' or letter == 'C')
    and (ARGV.is_full and {err = 'OOM'} or redis.pcall('SET', KEYS[i], claim, 'NX', 'PX', ttl))
  if created and created.ok then return 1 end
  local refusal = created and (string.find(created.err, 'OOM', 1, true) and FULL or created)
  if bytes_left < 0 then return ASK_ALONE end
  local value, is_large = read(i)
  if not value then return refusal or 0 end
  if is_large then return -redis.call('STRLEN', KEYS[i]) end
  local is_free, is_ours = sub(value, 1, 2) == '2F', sub(value, 35, 66) == sub(claim, 35, 66)
  if sub(value, 1, 66) == sub(claim, 1, 66) then return redis.call('PEXPIRE', KEYS[i], ttl) end
  local is_open = is_free and (letter == 'c' or letter == 'C')
    or letter == 'C' and not is_ours and sub(value, 3, 34) == sub(claim, 3, 34) and is_unknown(i, value)
  if is_open and not is_barred(value, claim) then return refusal or write(i, claim .. bars(value), ttl) end
  if is_free then return 0 end
  bytes_left = bytes_left - #value
  return {value, redis.call('PTTL', KEYS[i])}
end

-- The key is left to bar those that it barred before, and `owner` if one is given.
local function free(i, value, owner, ttl)
  local barred = bars(value)
  if not string.find(barred, owner, 1, true) then barred = barred .. owner end
  if barred ~= '' then return write(i, '2F' .. barred, ttl) end
  redis.call('DEL', KEYS[i])
  return 1
end

local function change(i, letter, claim, ttl)
  local value, is_large = read(i)
  -- Nearly every change is a runner's own reply.
  if letter == 'd' and value and sub(value, 1, 66) == sub(claim, 1, 66) then return write(i, sub(claim, 67), ttl) end
  local kind, owner = value and sub(value, 1, 2) or '2F', sub(claim, 35, 66)
  local is_free, is_ours = kind == '2F', is_claim(kind) and sub(value, 35, 66) == owner
  local may_end = is_ours or is_free or (letter == 'D' or letter == 'U' or letter == 'N') and is_claim(kind)
  local renews = letter == 'n' or letter == 'N'
  if letter == 's' or letter == 'S' then may_end = is_ours and is_unknown(i, value) or is_free and letter == 'S' end

  if letter == 'd' or letter == 'D' or letter == 's' then
    if may_end then return write(i, sub(claim, 67), ttl) end
    return (is_large and redis.call('GET', KEYS[i]) or value) == sub(claim, 67) and 1 or 0
  elseif not may_end then
    -- The other owner may free the key before this owner's late claim arrives.
    local left = letter == 'w' and (kind == '2R' or kind == '2U') and redis.call('PTTL', KEYS[i]) or 0
    if left > 0 and not is_barred(value, claim) then write(i, value .. owner, left) end
    return 0
  elseif letter == 'f' then
    return is_free and value and 1 or free(i, value, '', ttl)
  elseif letter == 'w' or letter == 'S' then
    return free(i, value, owner, ttl)
  elseif is_barred(value, claim) or renews and is_ours and kind == '2U' then
    return 0
  elseif renews and is_ours then
    return redis.call('PEXPIRE', KEYS[i], ttl)
  end
  return write(i, (renews and '2R' or '2U') .. sub(claim, 3) .. bars(value), ttl)
end

local function run(i)
  local letter, claim, ttl = sub(ARGV[1], i, i), ARGV[2 * i], ARGV[2 * i + 1]
  if letter == 'c' or letter == 'C' or letter == 'l' or letter == 'g' then
    return claim_or_get(i, letter, claim, ttl)
  elseif letter == 'h' then
    local start = redis.call('GETRANGE', KEYS[i], 0, 2047)
    return start ~= '' and sub(start, 1, 2) ~= '2F' and {start, redis.call('PTTL', KEYS[i])} or 0
  end
  return change(i, letter, claim, ttl)
end

if #KEYS == 1 then return run(1) end
-- One key of the wrong type must not fail its neighbours.
local replies = {}
for i = 1, #KEYS do
  local succeeded, reply = pcall(run, i)
  replies[i] = succeeded and reply or redis.error_reply(type(reply) == 'table' and reply.err or reply)
end
return replies
