-- Lists ids whose totals have changed, and says whether their writer may change more. ../board-state.ts describes the keys.
--
-- KEYS  the board's state, its stale ids
-- ARGV  the caller's epoch seconds; the writer; '1' if it is writing; '1' to ask for a sweep; and then the ids

local state, stale, writer = KEYS[1], KEYS[2], 'writer:' .. ARGV[2]
local now = redis.pcall('TIME')[1] or ARGV[1]

-- A full Redis refuses only a script's first write, and deleting a total has to work there.
redis.call('HDEL', state, '')
local turn = redis.call('HGET', state, 'turn') or '0'
for i = 5, #ARGV do redis.call('ZADD', stale, 'NX', turn, ARGV[i]) end
if ARGV[4] == '1' then redis.call('HSET', state, 'due:lost', now) end
if ARGV[3] == '1' then redis.call('HSET', state, writer, now) else redis.call('HDEL', state, writer) end
