-- Many operations in one script. An uncontended acquire costs one command and a release none of its own.
-- KEYS: the token counter, each operation's lock, each operation's line
-- ARGV: one letter for each operation, the lease in ms, the lowest token, the prefix of inboxes,
--       then each operation's entry
-- Operations come in the order below, and each has one reply:
--   n  renew; its entry follows `<ms> `   1, or 0 if it is not ours
--   r  release, or leave the line         1
--   t  try, w  wait in line               a token, 0 if held, minus the holders' count of permits if
--   T, W  the same, shared or counted       it differs, or {place, mark, ms until a lease ends}
--   c  check on a waiter                  1 it holds, 0 it is not in line, or {place, mark, ms}
local letters, lease = ARGV[1], ARGV[2]
local count = #letters
if count == 0 then return {} end
inbox_prefix = ARGV[4]

local values = redis.call('MGET', unpack(KEYS, 1, count + 1))
local first_token = math.max(tonumber(values[1]) or 0, ARGV[3] - 1)
last_token = first_token

-- Settled before anything changes, so that a lock which a hand-over touches never takes the fast path.
local has_line = {}
if redis.call('EXISTS', unpack(KEYS, count + 2, 2 * count + 1)) > 0 then
  for index = 1, count do
    has_line[index] = count == 1 or redis.call('EXISTS', KEYS[1 + count + index]) == 1
  end
end

local function run(operation, index, ...)
  return operation(load(open(KEYS[1 + index], KEYS[1 + count + index])), ...)
end

-- One key of the wrong type must not fail its neighbours.
local function slowly(...)
  local succeeded, reply = pcall(run, ...)
  if succeeded then return reply end
  return redis.error_reply(type(reply) == 'table' and reply.err or reply)
end

local RENEW, RELEASE, TRY, WAIT, CHECK, WAIT_SHARED = string.byte('nrtwcW', 1, 6)
local replies, freed, since = {}, {}, nil

local function free()
  redis.call('DEL', unpack(freed))
  freed = {}
end

for index = 1, count do
  local letter, entry, key = string.byte(letters, index), ARGV[4 + index], KEYS[1 + index]
  local reply
  if letter == RELEASE then
    if not has_line[index] and starts(values[1 + index], entry) then
      freed[#freed + 1] = key
      reply = 1
    else
      reply = slowly(release, index, entry)
    end
  elseif letter == RENEW then
    local length, value = string.match(entry, '^%d+'), values[1 + index]
    entry = string.sub(entry, #length + 2)
    if starts(value, entry) and not revoked(value) then
      reply = redis.call('PEXPIRE', key, length)
    else
      reply = slowly(renew, index, entry, length)
    end
  else
    if freed[1] then free() end
    if (letter == WAIT or letter == TRY) and not has_line[index] then
      since = since or '|' .. digits(clock())
      reply = redis.call('SET', key, entry .. since, 'NX', 'PX', lease) and next_token()
    end
    reply = reply or slowly(letter == CHECK and check or acquire, index, entry, lease,
      letter == WAIT or letter == WAIT_SHARED)
  end
  replies[index] = reply
end

if freed[1] then free() end
if last_token > first_token then redis.call('SET', KEYS[1], digits(last_token), 'PX', COUNTER_TTL) end
return replies
