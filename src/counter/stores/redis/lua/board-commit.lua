-- Writes the totals that were read for a step, unless another process has been quicker. ../board-state.ts describes the keys.
--
-- KEYS  the board, its state
-- ARGV  the step's token; 'keep', 'end', or where the sweep goes on; and as JSON, each id with its score

local board, state = KEYS[1], KEYS[2]
local claim, ranked = unpack(redis.call('HMGET', state, 'claim', 'ranked'))
if not claim or cjson.decode(claim).token ~= ARGV[1] then return end
local function is_empty()
  return not redis.call('ZRANGE', board, '0', '0')[1]
end
-- Somebody has deleted the board, which the next claim must see.
if ranked and is_empty() then return end

-- A full Redis refuses only a script's first write. It stops a sweep here if that would make the board grow.
local entries = cjson.decode(ARGV[3])
if type(redis.pcall('HSET', state, 'claim', claim)) == 'table' then
  for _, entry in ipairs(ARGV[2] == 'keep' and {} or entries) do
    if entry[2] ~= '0' and not redis.call('ZRANK', board, entry[1]) then redis.call('HSET', state, 'claim', claim) end
  end
  redis.call('HDEL', state, '')
end
for _, entry in ipairs(entries) do
  if entry[2] == '0' then redis.call('ZREM', board, entry[1]) else redis.call('ZADD', board, entry[2], entry[1]) end
end
if is_empty() then redis.call('HDEL', state, 'ranked') else redis.call('HSET', state, 'ranked', '1') end
if ARGV[2] == 'end' then
  redis.call('HSET', state, 'filled', '1')
  redis.call('HDEL', state, 'sweep')
elseif ARGV[2] ~= 'keep' then
  redis.call('HSET', state, 'sweep', ARGV[2])
end
redis.call('HDEL', state, 'claim')
