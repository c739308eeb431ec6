-- Shuts a writer out of one partition: from now on only an adopter of its journal can move its marker.
--
-- A fenced marker has a '!' in place of the space before its outcome. The script of release 1.1 cannot parse that and
-- raises, so its writers are shut out too. The marker is still pruned like any other.
--
-- KEYS  1 the partition's markers
-- ARGV  writer, the store's time in seconds

local marker = redis.call('HGET', KEYS[1], ARGV[1]) or '0 0 0 '
local numbers, outcome = string.match(marker, '^(%d+ %d+ )%d+[ !](.*)$')
-- After a write that needs no memory, a full Redis lets the script go on.
redis.pcall('HDEL', KEYS[1], '')
redis.call('HSET', KEYS[1], ARGV[1], numbers .. ARGV[2] .. '!' .. outcome)
