-- Reads entries. Their age is measured on the server's clock, so the clocks of clients never matter.
-- KEYS   entry keys
-- ARGV   optionally the most bytes of an entry to send, since a large one holds up every reply behind it
-- Reply  one string, which both sides handle faster than a list (bench/suites/cache.js). Per key, little-endian: its age
--        in ms as a double, the lengths of its version and its entry as 32-bit integers, and then those two. The
--        entry's length is -1 if there is none, and -2 if it is too large.
local pcall, pack, tonumber, KEYS = redis.pcall, struct.pack, tonumber, KEYS
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local maxBytes = tonumber(ARGV[1]) or math.huge

local parts = {}
for i = 1, #KEYS do
  local held = pcall('HMGET', KEYS[i], 'storedAt', 'version', 'entry')
  local version, entry = held[2] or '', held[3]
  if entry and #entry <= maxBytes then
    parts[i] = pack('<di4i4', now - (tonumber(held[1]) or 0), #version, #entry) .. version .. entry
  elseif held.err then
    if not string.find(held.err, 'WRONGTYPE') then error(held) end
    parts[i] = pack('<di4i4', 0, 0, 0) -- no entry is empty, so the reader reports it
  else
    parts[i] = pack('<di4i4', 0, 0, entry and -2 or -1)
  end
end
return parts[2] and table.concat(parts) or parts[1]
