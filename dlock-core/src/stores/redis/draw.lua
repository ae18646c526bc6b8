-- Draws tokens that follow each other.
-- KEYS: the lock, by which a proxy finds the shard that has its counter; the lock again; the counter
-- ARGV: the lowest token; how many
-- Reply: the last of them
local draw_token, save_tokens = require('tokens')(redis.call('GET', KEYS[3]), ARGV[1])
local last
for _ = 1, ARGV[2] do last = draw_token() end
save_tokens()
return last
