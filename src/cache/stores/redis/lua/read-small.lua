-- As read.lua, but leaves out large entries, which would hold up every reply behind them.
-- KEYS   entry keys
-- ARGV   the most bytes of an entry to send
-- Reply  per key: as read.lua, or 1 if the entry is larger
local now = now_ms()
local maxBytes = tonumber(ARGV[1])

local function read(key)
  local held = peek('HMGET', key, 'storedAt', 'version', 'entry')
  if held.err then return '0  ' end
  local storedAt, version, entry = held[1], held[2], held[3]
  if not entry then return 0 end
  if #entry > maxBytes then return 1 end
  local age = math.max(0, now - (tonumber(storedAt) or 0))
  return string.format('%d %s ', age, string.match(version or '', '^[%w_-]+$') or '') .. entry
end

local replies = {}
for i, key in ipairs(KEYS) do replies[i] = read(key) end
return replies
