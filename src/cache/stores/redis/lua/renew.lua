-- Extends leases that their holders still have.
-- KEYS   entry keys
-- ARGV   per key: holder, lease ms
-- Reply  per key: 1 if extended, else 0
local now = now_ms()
local replies = {}
for i, key in ipairs(KEYS) do
  replies[i] = 0
  if peek('HGET', key, 'holder') == ARGV[i * 2 - 1] then
    redis.call('HSET', key, 'leasedUntil', digits(now + ARGV[i * 2]))
    replies[i] = 1
  end
end
return replies
