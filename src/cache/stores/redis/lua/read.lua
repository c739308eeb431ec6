-- Reads entries. Their age is measured on the server's clock, so the clocks of clients never matter.
-- KEYS   entry keys
-- ARGV   optionally the most bytes of an entry to send, since a large one holds up every reply behind it
-- Reply  per key: 0 if there is no entry, 1 if it is larger, else its age in ms, a space, its version, a space and
--        the entry. One string is much cheaper for the client to parse than three.
local now = now_ms()
local maxBytes = tonumber(ARGV[1]) or math.huge

local function read(key)
  local held = peek('HMGET', key, 'storedAt', 'version', 'entry')
  if held.err then return '0  ' end -- no entry is empty, so the reader reports it
  local storedAt, version, entry = held[1], held[2], held[3]
  if not entry then return 0 end
  if #entry > maxBytes then return 1 end
  local age = math.max(0, now - (tonumber(storedAt) or 0))
  return string.format('%d %s ', age, string.match(version or '', '^[%w_-]+$') or '') .. entry
end

local replies = {}
for i, key in ipairs(KEYS) do replies[i] = read(key) end
return replies
