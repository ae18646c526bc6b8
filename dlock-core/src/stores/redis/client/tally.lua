-- How far into a primary's replication stream writes have counted. succession.rs says what for.
-- KEYS: the beacon of restart.lua, with the fields
--   counted, counted_in   an offset that no write which counted lies beyond, and its stream
--   untallied_until       until when a client may count writes without saying so here
--   sealed, sealed_until  a stream in which nothing more may count, and until when
--   sealed_for            the one server that may succeed it
-- ARGV: `count`, how many replicas must have a write  -> the offset up to which that many have all
--       `seal`, the stream, an offset, ms, a run id   -> 1 if nothing from that offset on has counted,
--                                                        and now cannot; else 0
local now = require('clock').millis()
local counted, counted_in, untallied_until, sealed, sealed_until, longest_until = unpack(redis.call('HMGET', KEYS[1],
  'counted', 'counted_in', 'untallied_until', 'sealed', 'sealed_until', 'longest_until'))

local function store(...)
  -- A full server lets a script write once it has begun with a write that takes no memory.
  redis.call('HDEL', KEYS[1], '')
  redis.call('HSET', KEYS[1], ...)
end

local function count(needed)
  local info = redis.call('INFO', 'replication')
  local stream, last = string.match(info, 'master_replid:(%x+)'), string.match(info, 'master_repl_offset:(%d+)')
  if sealed == stream and now < tonumber(sealed_until) then
    return redis.error_reply('SEALED another server has taken over')
  end
  local offsets = {[0] = tonumber(last)}
  for offset in string.gmatch(info, 'state=online,offset=(%d+)') do offsets[#offsets + 1] = tonumber(offset) end
  table.sort(offsets, function(a, b) return a > b end)
  local reached = offsets[tonumber(needed)] or 0
  local highest = math.max(reached, counted_in == stream and tonumber(counted) or 0)
  if untallied_until and now > tonumber(untallied_until) then
    highest = tonumber(last)
    redis.call('HDEL', KEYS[1], 'untallied_until')
  end
  store('counted', highest, 'counted_in', stream)
  return reached
end

local function seal(stream, offset, length, successor)
  if sealed == stream and redis.call('HGET', KEYS[1], 'sealed_for') ~= successor then return 0 end
  local has_old_client = string.sub(longest_until or '', 1, 1) ~= '0'
  if untallied_until or has_old_client or counted_in ~= stream or tonumber(counted) >= tonumber(offset) then
    return 0
  end
  store('sealed', stream, 'sealed_until', now + length, 'sealed_for', successor)
  return 1
end

return (ARGV[1] == 'count' and count or seal)(unpack(ARGV, 2))
