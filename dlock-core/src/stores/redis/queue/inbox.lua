-- Messages to the process that an entry came from. inbox.rs lists them.
-- Gives: a function of any helper key, the inbox, and `revoked` or else a token's digits, the entry and its key
local LIST_TTL = '3000'

-- An inbox is a list or a channel, as its name says.
-- A refusal must not fail the script: the message only saves its reader a check.
return function(helper_key, inbox, message, entry, key)
  local name = string.sub(helper_key, 1, string.find(helper_key, '\255', 1, true)) .. 'inbox:' .. inbox
  if entry then message = message .. string.format(' %d ', #entry) .. entry .. key end
  if string.sub(inbox, 1, 4) == 'list' then
    redis.pcall('RPUSH', name, message)
    redis.pcall('PEXPIRE', name, LIST_TTL)
  elseif inbox ~= '' then
    redis.pcall('PUBLISH', name, message)
  end
end
