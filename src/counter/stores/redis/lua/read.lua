#!lua flags=no-writes
-- Reads totals or history together with a writer's marker, so that it can tell which of its batches they include.
--
-- KEYS  1 the slot's markers, 2 its shard counts, then the keys to read. If an ACL refuses one of them, only the
--       first two are declared, and the whole list comes before the other arguments.
-- ARGV  writer, counter, and '' to read strings, or JSON: per key, the fields of a hash, or none for a string
-- Reply the marker up to the first character of its outcome, or nil; the counter's shard count or nil; then per key its
--       value, its fields' values, or '!complaint'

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

local keys = #ARGV == 3 and KEYS or ARGV
local writer, counter, json = unpack(ARGV, #ARGV - 2)
local marker = redis.call('HGET', KEYS[1], writer)
local reply = { marker and string.match(marker, '^%d+ %d+ %d+ .?'), redis.call('HGET', KEYS[2], counter) }
local fields = json ~= '' and cjson.decode(json)

for i = 3, keys == KEYS and #KEYS or #ARGV - 3 do
  local wanted = fields and fields[i - 2]
  local hash = wanted and wanted[1]
  local value = hash and read_fields(keys[i], wanted) or redis.pcall('GET', keys[i])
  if type(value) == 'table' and value.err then
    -- Redis 7.0 does not say which command it denied.
    local command = hash and 'HMGET' or 'GET'
    value = string.find(value.err, '^WRONGTYPE') and '!' .. value.err or '!cannot run ' .. command .. ': ' .. value.err
  end
  reply[i] = value
end
return reply
