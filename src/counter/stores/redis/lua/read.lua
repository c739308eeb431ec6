-- Reads totals or history together with a writer's marker, so that it can tell which of its batches they include.
--
-- KEYS  the partition's markers; the keys to read; the hash of shard counts beside each, or one for all. If they span
--       slots, or an ACL refuses one, only the markers are declared, and the whole list comes before the other arguments.
-- ARGV  writer, counter, the number of keys to read, and '' to read strings, or JSON: per key, the fields of a hash, or
--       none for a string
-- Reply the marker up to the first character of its outcome, or nil; the counter's highest shard count; then per key
--       its value, its fields' values, 'MOVED' if it is not on this node, or '!complaint'

local UNPACK_LIMIT = 4000
local try = redis.pcall

local function read_fields(key, fields)
  local values = {}
  for first = 1, #fields, UNPACK_LIMIT do
    local some = try('HMGET', key, unpack(fields, first, math.min(first + UNPACK_LIMIT - 1, #fields)))
    if some.err then return some end
    for i, value in ipairs(some) do values[first + i - 1] = value end
  end
  return values
end

-- Redis 7.0 does not say which command it denied.
local function complaint(failure, command, ...)
  if string.find(failure.err, '^WRONGTYPE') then return '!' .. failure.err end
  local known, allowed = pcall(redis.acl_check_cmd, command, ...)
  return known and allowed and 'MOVED' or '!cannot run ' .. command .. ': ' .. failure.err
end

local keys, length = KEYS, #KEYS
if #ARGV > 4 then keys, length = ARGV, #ARGV - 4 end
local writer, counter, count, json = unpack(ARGV, #ARGV - 3)
local marker = redis.call('HGET', KEYS[1], writer)
local reply = { marker and string.match(marker, '^%d+ %d+ %d+[ !].?'), 1 }
local fields = json ~= '' and cjson.decode(json)

local shards
for i = 2, count + 1 do
  local beside = keys[math.min(i + count, length)]
  if i + count <= length then shards = try('HGET', beside, counter) end
  local wanted = fields and fields[i - 1]
  local hash = wanted and wanted[1]
  local value = hash and read_fields(keys[i], wanted) or try('GET', keys[i])
  if type(value) == 'table' and value.err then
    value = hash and complaint(value, 'HMGET', keys[i], '1') or complaint(value, 'GET', keys[i])
  elseif type(shards) == 'table' then
    value = complaint(shards, 'HGET', beside, '1')
  elseif shards then
    reply[2] = math.max(reply[2], tonumber(shards) or 1)
  end
  reply[i + 1] = value
end
return reply
