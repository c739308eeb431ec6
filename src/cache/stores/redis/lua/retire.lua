-- Ends the generations of caches and tags, which voids every entry that carries them.
-- KEYS   generation keys
-- ARGV   per key: channel, message
-- Reply  per key: 1 if there was a generation, else 0
local replies = {}
for i, key in ipairs(KEYS) do
  replies[i] = redis.call('DEL', key)
  redis.pcall('PUBLISH', ARGV[i * 2 - 1], ARGV[i * 2])
end
return replies
