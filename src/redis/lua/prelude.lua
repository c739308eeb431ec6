-- Goes in front of every script. A script that raises keeps what it has written, so it must raise early.

-- Raises if this user may not make the call. Otherwise it does nothing.
local function need(...)
  if not redis.acl_check_cmd(...) then redis.call(...) end
end

-- Reads a key that may be of another type, in which case the reply has `err`. Any other failure raises.
local function peek(...)
  local reply = redis.pcall(...)
  if type(reply) == 'table' and reply.err and not string.find(reply.err, 'WRONGTYPE') then error(reply) end
  return reply
end

-- A whole number as an argument. Redis 7.2.0 to 7.2.4 would spell 900000000 as 9e+8, which commands refuse.
local function digits(number)
  return string.format('%.0f', number)
end
