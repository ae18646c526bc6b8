-- Messages to the process that an entry came from. inbox.rs lists them.
-- Gives: a function of any helper key, an entry and the message
local values = require('values')

local LIST_TTL = '3000'

-- An inbox is a list or a channel, as its name says.
-- A refusal must not fail the script: the message only saves its reader a check.
return function(helper_key, entry, message)
  local _, inbox = values.shape_inbox_lease(entry)
  local name = string.match(helper_key, '^[^\255]*\255') .. 'inbox:' .. inbox
  if values.starts(inbox, 'list') then
    redis.pcall('RPUSH', name, message)
    redis.pcall('PEXPIRE', name, LIST_TTL)
  elseif inbox ~= '' then
    redis.pcall('PUBLISH', name, message)
  end
end
