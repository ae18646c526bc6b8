-- The beacon: which server the locks under this prefix were last kept on, and the leases in use.
-- It lets every client see a change of server, and agree on how long to grant nothing.
-- KEYS: the beacon, a hash of
--   identity, since         the server, and from when it has been the only primary
--   owed                    the ms from `since` for which locks of earlier servers may be held
--   lease:<ms>              until when a lock with this lease may be held
--   lease:<ms>:<id>:<span>  the same for a long lease, during one span in which a `Locker` holds locks
--   longest, longest_until  the longest of those, which is all that version 0.1 reads and writes
--   summed_up               `longest_until` as this script left it
--   spared                  set once any client keeps its keys as spared.lua does, since then all must
-- ARGV: the server's identity; `1` if the caller has met this server before; for how many ms it has surely
--       been the only primary; the ms that the caller knows to be owed, or 0; the caller's lease, cut to
--       what it trusts unannounced; its id; its span; its whole lease if that is long and in use, or 0;
--       `1` if it spares its keys
-- Reply: {ms until grants may resume, ms for which a lock of this server may be held, ms since `since`,
--         `since`, 1 if keys are spared}
local identity, has_met, age, callers_owed, short_lease, id, span, long_lease, spares = unpack(ARGV)
local now = require('clock').millis()

-- A client may renew for this long after its last heartbeat.
local SLACK = 5000

-- A full server lets a script write once it has begun with a write that takes no memory.
redis.call('PEXPIRE', KEYS[1], '86400000')

-- A lease that only version 0.1 has announced gets a field like the others.
local longest, longest_until, summed_up = unpack(redis.call('HMGET', KEYS[1], 'longest', 'longest_until', 'summed_up'))
if longest and longest_until ~= summed_up then redis.call('HSET', KEYS[1], 'lease:' .. longest, longest_until) end

local stored, leases = {}, {}
local fields = redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do
  local field, value = fields[index], fields[index + 1]
  local lease, their_id, their_span = string.match(field, '^lease:(%d+):?(%x*):?(%d*)$')
  if not lease then
    stored[field] = value
  elseif tonumber(value) < now or (their_id == id and tonumber(their_span) < tonumber(span)) then
    redis.call('HDEL', KEYS[1], field)
  else
    leases[#leases + 1] = {length = tonumber(lease), ends = tonumber(value)}
  end
end

-- For how long after `moment` a lock that was granted or renewed before it may be held.
local function held_after(moment)
  local most = 0
  for _, lease in ipairs(leases) do most = math.max(most, math.min(lease.length, lease.ends - moment)) end
  return most
end

local since, owed = tonumber(stored.since) or now, tonumber(stored.owed) or 0
if stored.identity ~= identity then
  -- A pause that the last server had not finished is still owed. But where the server has not changed,
  -- the beacon is another's, and has come with a cluster slot whose locks came too.
  owed = has_met == '1' and 0 or math.max(held_after(now - age), since + owed - now)
  since = now - age
end
-- A clock that was set back must not stretch the pause.
since = math.min(since, now)
owed = math.max(owed, tonumber(callers_owed))

local function announce(field, lease)
  redis.call('HSET', KEYS[1], field, now + lease + SLACK)
  leases[#leases + 1] = {length = lease, ends = now + lease + SLACK}
end
announce('lease:' .. short_lease, tonumber(short_lease))
if long_lease ~= '0' then announce('lease:' .. long_lease .. ':' .. id .. ':' .. span, tonumber(long_lease)) end

table.sort(leases, function(a, b) return a.length > b.length or a.length == b.length and a.ends > b.ends end)
redis.call('HSET', KEYS[1], 'identity', identity, 'since', since, 'owed', owed,
  'longest', leases[1].length, 'longest_until', leases[1].ends, 'summed_up', leases[1].ends)
if spares == '1' then redis.call('HSET', KEYS[1], 'spared', '1') end
local is_spared = spares == '1' or stored.spared
if is_spared then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], '86400000') end
return {math.max(since + owed - now, 0), held_after(now), now - since, since, is_spared and 1 or 0}
