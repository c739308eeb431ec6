-- Reads a writer's marker, and the incarnation of the hash that holds it.
--
-- An incarnation is a name that the hash gets when it is made. Eviction and FLUSHALL take the name with the
-- markers, so under the same name a marker that is behind or missing proves that its batches were not applied.
--
-- KEYS  1 the partition's markers. A second is not used.
-- ARGV  1 writer, 2 the field for a new incarnation
-- Reply the incarnation's field, and 'seq counted' or nil

local held = redis.call('HMGET', KEYS[1], 'incarnation', ARGV[1])
if not held[1] then
  -- After a write that needs no memory, a full Redis lets the script go on. Deleting must work on one.
  redis.pcall('HDEL', KEYS[1], 'incarnation')
  redis.call('HSET', KEYS[1], 'incarnation', ARGV[2])
end
return { held[1] or ARGV[2], held[2] and string.match(held[2], '^%d+ %d+') }
