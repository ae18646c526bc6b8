-- The beacon: which server the locks under this prefix were last kept on, and the leases in use.
-- It lets every client see a change of server, and agree on how long to grant nothing.
-- KEYS: the beacon, a hash of the fields in tally.lua and
--   identity, since         the server, and from when it has been the only primary
--   owed                    the ms from `since` for which locks of earlier servers may be held
--   proven                  the identity of a server that was shown to lack nothing of its predecessor's
--   lease:<ms>              until when a lock with this lease may be held
--   longest, longest_until  the longest of those, which is all that version 0.1 reads and writes. The
--                           second starts with a zero, which that version drops
--   summed_up               `longest_until` as this script left it
--   spared                  set once any client keeps its keys as spared.lua does, since then all must
-- ARGV: the server's identity; `1` if the caller has met this server before; for how many ms it has surely
--       been the only primary; the ms that the caller knows to be owed; its lease; `1` if it spares its
--       keys; `1` if it tallies; `successor` if this server was promoted in place of the caller's last, if any,
--       `proven` if it also lacks nothing, or `anew` if it is another server with the same identity
-- Reply: {ms until grants may resume, ms for which a lock of this server may be held, ms since `since`,
--         `since`, `longest`, 1 if keys are spared, 1 if this server is proven}
local identity, has_met, age, callers_owed, callers_lease, spares, tallies, succession = unpack(ARGV)
local clock = require('clock')
local now = clock.millis()

-- A client may renew for this long after its last heartbeat.
local SLACK = 5000
-- Only version 0.1 counts on more of a lease.
local LONGEST_TRUSTED = 30000
-- Long, for a client that is frozen and then goes on without a tally.
local UNTALLIED_FOR = 600000

-- A full server lets a script write once it has begun with a write that takes no memory.
redis.call('PEXPIRE', KEYS[1], '86400000')

local longest, longest_until, summed_up = unpack(redis.call('HMGET', KEYS[1], 'longest', 'longest_until', 'summed_up'))
local has_old_client = longest and string.sub(longest_until, 1, 1) ~= '0'
if has_old_client and longest_until ~= summed_up then
  redis.call('HSET', KEYS[1], 'lease:' .. longest, longest_until)
end

-- A beacon from disk or from a lagging replica is old, so there a lease that has passed proves nothing.
local stored, leases, longest_ever = {}, {}, 0
local fields = redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do
  local field, value = fields[index], fields[index + 1]
  local length = tonumber(string.match(field, '^lease:(%d+)$') or '')
  if not length then
    stored[field] = value
  else
    longest_ever = math.max(longest_ever, math.min(length, LONGEST_TRUSTED))
    if tonumber(value) < now then
      redis.call('HDEL', KEYS[1], field)
    else
      leases[#leases + 1] = {length = length, ends = tonumber(value)}
    end
  end
end

-- For how long after `moment` a lock that was granted or renewed before it may be held.
local function held_after(moment)
  local most = 0
  for _, lease in ipairs(leases) do most = math.max(most, math.min(lease.length, lease.ends - moment)) end
  return most
end

local since, owed = tonumber(stored.since) or now, tonumber(stored.owed) or 0
local is_proven = stored.proven == identity
if succession == 'proven' and not is_proven then
  since, owed, is_proven = now, stored.identity ~= identity and math.max(since + owed - now, 0) or 0, true
  redis.call('HSET', KEYS[1], 'proven', identity)
elseif stored.identity ~= identity and has_met == '1' then
  -- The server has not changed, so the beacon is another's, and has come with a slot whose locks came too.
  since, owed = now, tonumber(callers_owed)
elseif stored.identity ~= identity or succession == 'anew' then
  -- A pause that the last server had not finished is still owed.
  since, owed = now - age, math.max(longest_ever, held_after(now - age), since + owed - now)
end
-- A clock that was set back must not stretch the pause.
since = math.min(since, now)
if has_met ~= '1' and not (is_proven and succession == 'successor') then
  owed = math.max(owed, tonumber(callers_owed))
end

leases[#leases + 1] = {length = tonumber(callers_lease), ends = now + callers_lease + SLACK}
redis.call('HSET', KEYS[1], 'lease:' .. callers_lease, leases[#leases].ends)

table.sort(leases, function(a, b) return a.length > b.length or a.length == b.length and a.ends > b.ends end)
redis.call('HSET', KEYS[1], 'identity', identity, 'since', since, 'owed', owed,
  'longest', leases[1].length, 'longest_until', '0' .. clock.digits(leases[1].ends), 'summed_up', leases[1].ends)
if has_old_client or tallies ~= '1' then redis.call('HSET', KEYS[1], 'untallied_until', now + UNTALLIED_FOR) end

if spares == '1' then redis.call('HSET', KEYS[1], 'spared', '1') end
local is_spared = spares == '1' or stored.spared
if is_spared then redis.call('PERSIST', KEYS[1]) else redis.call('PEXPIRE', KEYS[1], '86400000') end
return {math.max(since + owed - now, 0), held_after(now), now - since, since, leases[1].length,
  is_spared and 1 or 0, is_proven and 1 or 0}
