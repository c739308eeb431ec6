-- Reads the generations of caches and tags. Given a candidate, it also starts one where there is none, and
-- keeps it for at least as long as the entry that is about to depend on it.
-- KEYS   generation keys
-- ARGV   per key: candidate ('' only reads), keep ms
-- Reply  per key: the generation, or ''
local replies = {}
for i, key in ipairs(KEYS) do
  local candidate, keepMs = ARGV[i * 2 - 1], ARGV[i * 2]
  local generation = peek('GET', key)
  if type(generation) ~= 'string' or generation == '' then
    generation = candidate
    if candidate ~= '' then redis.call('SET', key, candidate, 'PX', keepMs) end
  elseif candidate ~= '' and redis.call('PTTL', key) < tonumber(keepMs) then
    redis.call('PEXPIRE', key, keepMs)
  end
  replies[i] = generation
end
return replies
