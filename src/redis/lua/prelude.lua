-- Each function goes in front of the scripts that call it.
-- A script that raises keeps what it has written, so it must raise early.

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

-- The server's time since the epoch. Every call asks again, so a script keeps the answer.
local function now_us()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function now_ms()
  return math.floor(now_us() / 1000)
end
