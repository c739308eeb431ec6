#!lua flags=no-writes
-- Reads totals or history together with a writer's marker, so that it can tell which of its batches they include.
--
-- KEYS  1 the slot's markers, 2 its shard counts, then the keys to read
-- ARGV  1 writer, 2 counter, 3 '' to read strings, or JSON: per key, the fields of a hash, or none for a string
-- Reply 'seq counted' or nil, the counter's shard count or nil, then per key its value, its fields' values, or '!complaint'

local UNPACK_LIMIT = 4000

local function read_fields(key, fields)
  local values = {}
  for first = 1, #fields, UNPACK_LIMIT do
    local some = redis.pcall('HMGET', key, unpack(fields, first, math.min(first + UNPACK_LIMIT - 1, #fields)))
    if some.err then return some end
    for i, value in ipairs(some) do values[first + i - 1] = value end
  end
  return values
end

local marker = redis.call('HGET', KEYS[1], ARGV[1])
local reply = { marker and string.match(marker, '^%d+ %d+'), redis.call('HGET', KEYS[2], ARGV[2]) }
local fields = ARGV[3] ~= '' and cjson.decode(ARGV[3])

for i = 3, #KEYS do
  local wanted = fields and fields[i - 2]
  local value = wanted and wanted[1] and read_fields(KEYS[i], wanted) or redis.pcall('GET', KEYS[i])
  reply[i] = type(value) == 'table' and value.err and '!' .. value.err or value
end
return reply
