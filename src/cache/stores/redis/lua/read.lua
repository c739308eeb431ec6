-- Reads entries. Their age is measured on the server's clock, so the clocks of clients never matter.
-- KEYS   entry keys
-- ARGV   none
-- Reply  per key: 0 if there is no entry, else its age in ms, a space, its version, a space and the entry.
--        One string is much cheaper for the client to parse than three.
local now = now_ms()
local replies = {}
for i, key in ipairs(KEYS) do
  local held = peek('HMGET', key, 'storedAt', 'version', 'entry')
  if held.err then
    replies[i] = '0  ' -- no entry is empty, so the reader reports it
  elseif held[3] then
    local age = math.max(0, now - (tonumber(held[1]) or 0))
    local version = string.match(held[2] or '', '^[%w_-]+$') or ''
    replies[i] = string.format('%d %s ', age, version) .. held[3]
  else
    replies[i] = 0
  end
end
return replies
