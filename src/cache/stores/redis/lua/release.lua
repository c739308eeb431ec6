-- Gives up a lease without storing, and wakes whoever waits for it. After a failure, a key that still has
-- an entry to serve rests before its next load.
-- KEYS   entry keys
-- ARGV   per key: holder, rest ms (0 if the load did not fail), channel, message
-- Reply  per key: 1 if released, else 0
local now = now_ms()
need('HSET', KEYS[1], 'failures', '1')

local function release(key, holder, restMs, channel, message)
  local held = peek('HMGET', key, 'holder', 'awaited', 'version', 'failures')
  if held[1] ~= holder then return 0 end
  redis.call('HDEL', key, 'ticket', 'holder', 'leasedUntil', 'awaited')
  if restMs ~= '0' and held[3] then
    redis.call('HSET', key, 'failures', digits((tonumber(held[4]) or 0) + 1), 'restUntil', digits(now + restMs))
  end
  if held[2] then redis.pcall('PUBLISH', channel, message) end
  return 1
end

local replies = {}
for i, key in ipairs(KEYS) do replies[i] = release(key, unpack(ARGV, i * 4 - 3, i * 4)) end
return replies
