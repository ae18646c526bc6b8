-- Many operations in one script. An uncontended acquire costs one command and a release none of its own.
-- KEYS: the token counter; a flag that exists while any lock has a line; each operation's lock
-- ARGV: one letter for each operation, the lease in ms, the lowest token, then each operation's entry,
--       or only its owner where the rest is as in the first entry
-- Operations come in the order below. Their replies are in a list, unless there is only one:
--   n  renew; its entry follows `<ms> `   1, or 0 if it is not ours
--   r  release, or leave the line         1
--   t  try, w  wait in line               a token, 0 if held, minus the holders' count of permits if
--   T, W  the same, shared or counted       it differs, or {place, mark, ms until a lease ends}
--   c  check on a waiter                  1 it is to ask again, 0 it is not in line, or {place, mark, ms}
local KEYS, ARGV, call, find, byte = KEYS, ARGV, redis.call, string.find, string.byte
local letters, lease = ARGV[1], ARGV[2]
local count = #letters
if count == 0 then return {} end
local usual = string.match(ARGV[4], '|.*')
helper_prefix = string.sub(KEYS[2], 1, -#'lines' - 1)

-- Only renewals and releases need their values, and they come first.
local ending = find(letters, '[^nr]') or count + 1
values = values or call('MGET', unpack(KEYS, 1, ending + 1))
local first_token = math.max(tonumber(values[1]) or 0, ARGV[3] - 1)
last_token = first_token

-- Settled before anything changes, so that a lock which a hand-over touches never takes the fast path.
local has_line = {}
if count == 1 then
  has_line[1] = values[2] and (values[3] or call('EXISTS', line_of(KEYS[3])) == 1)
elseif values[2] then
  local lines = {}
  for index = 1, count do lines[index] = line_of(KEYS[2 + index]) end
  if call('EXISTS', unpack(lines)) > 0 then
    for index = 1, count do has_line[index] = call('EXISTS', lines[index]) == 1 end
  end
end

-- One key of the wrong type must not fail its neighbours.
local run
local function slowly(name, index, entry, more)
  run = run or slow_path()
  if #entry == 32 then entry = entry .. usual end
  local succeeded, reply = pcall(run, name, KEYS[2 + index], count == 1 and values[3], entry, more)
  if succeeded then return reply end
  return redis.error_reply(type(reply) == 'table' and reply.err or reply)
end

local RENEW, TRY, WAIT, CHECK, WAIT_SHARED = byte('ntwcW', 1, 5)
local replies, freed, freed_count = {}, {}, 0
for index = 1, ending - 1 do
  local entry, value = ARGV[3 + index], values[2 + index]
  if byte(letters, index) == RENEW then
    local length = string.match(entry, '^%d+')
    entry = string.sub(entry, #length + 2)
    replies[index] = starts(value, entry) and not revoked(value) and call('PEXPIRE', KEYS[2 + index], length)
      or slowly('renew', index, entry, length)
  elseif value and not has_line[index] and find(value, entry, 1, true) == 1 then
    freed_count = freed_count + 1
    freed[freed_count], replies[index] = KEYS[2 + index], 1
  else
    replies[index] = slowly('release', index, entry)
  end
end
if freed_count > 0 then call('DEL', unpack(freed)) end

local since = ending <= count and '|' .. digits(clock())
local usual_since = since and usual .. since
for index = ending, count do
  local letter, entry = byte(letters, index), ARGV[3 + index]
  replies[index] = (letter == WAIT or letter == TRY) and not has_line[index]
    and call('SET', KEYS[2 + index], entry .. (#entry == 32 and usual_since or since), 'NX', 'PX', lease)
    and next_token()
    or slowly(letter == CHECK and 'check' or 'acquire', index, entry, letter == WAIT or letter == WAIT_SHARED)
end

if last_token > first_token then call('SET', KEYS[1], digits(last_token), 'PX', COUNTER_TTL) end
return count == 1 and replies[1] or replies
