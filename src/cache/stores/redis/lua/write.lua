-- Stores or deletes entries, and ends any lease and ticket on them.
-- Without a ticket (set, delete) the write always happens and is always announced. With one (a finished
-- load) it happens only if that ticket is still current, and is announced only if somebody waits.
-- KEYS   entry keys
-- ARGV   per key: ticket or '', version, entry ('' deletes), its age in ms, keep ms, channel, message or ''
-- Reply  per key: 0 if refused, else the hash tags of its hot copies, each followed by a space
local now = now_ms()
need('DEL', KEYS[1])
need('HSET', KEYS[1], 'entry', '')
need('HDEL', KEYS[1], 'entry')
need('PEXPIRE', KEYS[1], '1')

local function write(key, ticket, version, entry, ageMs, keepMs, channel, message)
  local held = peek('HMGET', key, 'ticket', 'awaited', 'copies', 'copiedUntil')
  if ticket ~= '' and held[1] ~= ticket then return 0 end

  -- The list outlives this write, as the next writer may finish before this one has removed the copies.
  local copiesLeft = (tonumber(held[4]) or 0) - now
  local copies = copiesLeft > 0 and held[3] or ''

  -- The hash is changed in place: on a migrating slot, a script may not touch a key that it has deleted.
  if held.err or (entry == '' and copies == '') then redis.call('DEL', key) end
  if entry ~= '' then
    redis.call('HSET', key, 'version', version, 'entry', entry, 'storedAt', digits(now - ageMs))
  elseif copies ~= '' then
    redis.call('HDEL', key, 'version', 'entry', 'storedAt')
  end
  if entry ~= '' or copies ~= '' then
    redis.call('HDEL', key, 'ticket', 'holder', 'leasedUntil', 'awaited', 'failures', 'restUntil')
    redis.call('PEXPIRE', key, digits(math.max(keepMs, copiesLeft)))
  end
  if message ~= '' and (ticket == '' or held[2]) then redis.pcall('PUBLISH', channel, message) end
  return copies
end

local replies = {}
for i, key in ipairs(KEYS) do replies[i] = write(key, unpack(ARGV, i * 7 - 6, i * 7)) end
return replies
