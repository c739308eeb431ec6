-- Writes a key that it has not declared, in another slot of the same node. A plain command then shows whether it arrived.
--
-- KEYS  1 any key of the node
-- ARGV  1 the key to write

return redis.call('SET', ARGV[1], '', 'PX', '10000')
