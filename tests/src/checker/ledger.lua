-- Fenced storage. Each row is a hash of `token`, `value` and `writes`.
-- KEYS: the rows. ARGV: a token for each; to write, then a value for each.
-- Reply: the values, or nil if a row has seen a higher token.
for index, row in ipairs(KEYS) do
  if (tonumber(redis.call('HGET', row, 'token')) or 0) > tonumber(ARGV[index]) then return false end
end
local values = {}
for index, row in ipairs(KEYS) do
  redis.call('HSET', row, 'token', ARGV[index])
  if ARGV[#KEYS + index] then
    redis.call('HSET', row, 'value', ARGV[#KEYS + index])
    redis.call('HINCRBY', row, 'writes', 1)
  end
  values[index] = tonumber(redis.call('HGET', row, 'value')) or 0
end
return values
