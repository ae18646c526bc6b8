-- The beacon: which server the locks under this prefix were last kept on, and the longest lease
-- in use. It lets every client see a change of server, and agree on how long to grant nothing.
-- KEYS: the beacon, a hash
-- ARGV: the server's identity; for how many ms it has surely been the only primary; the caller's
--       lease; the longest lease that the caller knows to be owed from an earlier server, or 0
-- Reply: {ms until grants may resume, the longest lease in use, ms for which this has been the primary}
local identity, lease = ARGV[1], tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local stored = redis.call('HMGET', KEYS[1], 'identity', 'since', 'owed', 'longest', 'longest_until')
local since, owed = tonumber(stored[2]) or now, tonumber(stored[3]) or 0
local longest, longest_until = tonumber(stored[4]) or 0, tonumber(stored[5]) or 0

if stored[1] ~= identity then
  -- A pause that the last server had not finished is still owed.
  owed = math.max(longest, since + owed - now)
  since = now - ARGV[2]
end
-- A clock that was set back must not stretch the pause.
since = math.min(since, now)
owed = math.max(owed, tonumber(ARGV[4]))
if lease >= longest or now > longest_until then
  longest, longest_until = lease, now + lease + 5000
end

redis.call('HSET', KEYS[1], 'identity', identity, 'since', since, 'owed', owed,
  'longest', longest, 'longest_until', longest_until)
redis.call('PEXPIRE', KEYS[1], 86400000)
return {math.max(since + owed - now, 0), longest, now - since}
