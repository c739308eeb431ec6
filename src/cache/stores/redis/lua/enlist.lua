-- Notes in an entry that a hot copy of it is about to be made, so that writers remove that copy too.
-- KEYS   entry keys
-- ARGV   per key: the copy's hash tag, ms for which to remember it
-- Reply  per key: the version that may be copied, or '' if there is no entry
local now = now_ms()
need('PTTL', KEYS[1])
need('PEXPIRE', KEYS[1], '1')

local function enlist(key, tag, keepMs)
  local version, copies, copiedUntil = unpack(redis.call('HMGET', key, 'version', 'copies', 'copiedUntil'))
  if not version then return '' end
  if not copies or (tonumber(copiedUntil) or 0) <= now then copies = '' end
  if not string.find(' ' .. copies, ' ' .. tag .. ' ', 1, true) then copies = copies .. tag .. ' ' end
  redis.call('HSET', key, 'copies', copies, 'copiedUntil', digits(now + keepMs))
  if redis.call('PTTL', key) < tonumber(keepMs) then redis.call('PEXPIRE', key, keepMs) end
  return version
end

local replies = {}
for i, key in ipairs(KEYS) do replies[i] = enlist(key, ARGV[i * 2 - 1], ARGV[i * 2]) end
return replies
