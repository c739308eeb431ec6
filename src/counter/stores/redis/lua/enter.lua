-- Writes a writer's watermark on a full Redis, where that writer's counts wait and must be waited for.
--
-- KEYS  1 the watermarks
-- ARGV  writer, its entry

-- After a write that needs no memory, a full Redis lets the script go on.
redis.pcall('HDEL', KEYS[1], '')
return redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
