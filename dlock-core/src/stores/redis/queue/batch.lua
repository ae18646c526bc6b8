-- Many operations in one script. An exclusive lock that nobody waits for is served here, where an acquire
-- costs one command and a release none of its own. All else goes to operations.lua.
-- KEYS: a flag that exists while any lock has a line; the `Locker`'s epoch; the token counter;
--       each operation's lock; any of their other keys, which are not read from here
-- ARGV: one letter for each operation; the lease in ms; the lowest token; the epoch; whether to store it;
--       each operation's entry, or only its owner where the rest is as in the first entry
-- Renewals come first, then releases. The replies are in a list, unless there is only one:
--   n  renew; its entry follows `<ms> `   1, or 0 if it is not ours or revoked
--   r  release, or leave the line         1
--   k  restore; its entry follows `<ms> ` 1, or 0 if it is another's or revoked
--   t  try, w  wait in line               a token, 0 if held, minus the holders' count of permits if
--   T, W  the same, shared or counted       it differs, or {place, mark, ms until it is worth checking}
--   c  check on a waiter                  1 it is to ask again, 0 it is not in line, or {place, mark, ms}
local KEYS, ARGV, call, sub = KEYS, ARGV, redis.call, string.sub
local letters, lease = ARGV[1], ARGV[2]
local count = #letters
if count == 0 then return {} end
local values = require('values')

-- Only renewals and releases need their values, and a single operation gets its own at no cost.
local first_other = string.find(letters, '[^nr]') or count + 1
local stored = call('MGET', unpack(KEYS, 1, math.max(first_other + 2, 4)))
local refusal = (stored[2] or ARGV[5] == '1') and require('epoch')(stored[2], ARGV[4], ARGV[5])
if refusal then return refusal end

local draw_token, save_tokens
local function start_tokens()
  if not draw_token then draw_token, save_tokens = require('tokens')(stored[3], ARGV[3]) end
end

-- The flag's name ends in `lines`.
local function line_of(index)
  return sub(KEYS[1], 1, -2) .. ':' .. KEYS[3 + index]
end

-- Settled before anything changes, so that a lock which a hand-over touches is never served here.
local has_line = {}
if stored[1] and count == 1 then
  -- Looking would cost a release more than it could save.
  has_line[1] = stored[4] or call('EXISTS', line_of(1)) == 1
elseif stored[1] then
  local lines = {}
  for index = 1, count do lines[index] = line_of(index) end
  if call('EXISTS', unpack(lines)) > 0 then
    for index = 1, count do has_line[index] = call('EXISTS', lines[index]) == 1 end
  end
end

local usual = string.match(ARGV[6], '|.*')

local function operate(name, index, entry, length)
  local lock = require('holders').open(KEYS[3 + index], line_of(index), count == 1 and stored[4])
  return require('operations')[name](lock, #entry == 32 and entry .. usual or entry, length or lease, draw_token)
end

-- One key of the wrong type must not fail its neighbours.
local function in_full(...)
  start_tokens()
  local succeeded, reply = pcall(operate, ...)
  return succeeded and reply or redis.error_reply(type(reply) == 'table' and reply.err or reply)
end

local function entry_and_length(argument)
  local length, entry = string.match(argument, '^(%d+) (.*)$')
  return entry, length
end

local replies, freed, starts = {}, {}, values.starts
for index = 1, first_other - 1 do
  local key, entry, value = KEYS[3 + index], ARGV[5 + index], stored[3 + index]
  replies[index] = 1
  if sub(letters, index, index) == 'n' then
    local start, length = entry_and_length(entry)
    if not values.may_renew(value, start) then
      replies[index] = in_full('renew', index, start, length)
    elseif values.is_to_extend(call('PTTL', key), length) then
      call('PEXPIRE', key, length)
    end
  elseif not has_line[index] and starts(value, entry) then
    freed[#freed + 1] = key
  else
    replies[index] = in_full('release', index, entry)
  end
end
if freed[1] then call('DEL', unpack(freed)) end

if first_other <= count then
  start_tokens()
  local clock = require('clock')
  local since = '|' .. clock.digits(clock.millis())
  local usual_since = usual .. since
  for index = first_other, count do
    local letter, entry = sub(letters, index, index), ARGV[5 + index]
    if (letter == 'w' or letter == 't') and not has_line[index]
      and call('SET', KEYS[3 + index], entry .. (#entry == 32 and usual_since or since), 'NX', 'PX', lease) then
      replies[index] = draw_token()
    elseif letter == 'k' then
      replies[index] = in_full('restore', index, entry_and_length(entry))
    else
      local name = letter == 'c' and 'check' or string.lower(letter) == 'w' and 'wait' or 'try'
      replies[index] = in_full(name, index, entry)
    end
  end
end

if save_tokens then save_tokens() end
return count == 1 and replies[1] or replies
