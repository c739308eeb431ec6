-- Shows how this server hashes and stores the members of a HyperLogLog, and leaves nothing behind.
--
-- KEYS  1 a key that is free
-- ARGV  the members
-- Reply the key's value once they have been added, or nil if the server does not give that out

need('UNLINK', KEYS[1])
need('GET', KEYS[1])
redis.call('PFADD', KEYS[1], unpack(ARGV))
local value = redis.pcall('GET', KEYS[1])
redis.call('UNLINK', KEYS[1])
return type(value) == 'string' and value
