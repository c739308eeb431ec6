#!lua
-- Applies one batch, exactly once. `Plan` in store.ts describes the operations; memory.ts is the twin of this file.
-- The first line makes Redis refuse the whole script when it is out of memory, instead of some of its writes.
--
-- KEYS  1 the slot's markers, then those that the operations name by position
-- ARGV  1 writer, 2 after, 3 seq, 4 the new marker, 5 operations as JSON, 6 the lifetime of a marker in seconds
-- Reply nil if the batch's predecessor is missing. Otherwise '' or JSON: { answers, refusals }.
--
-- A marker is 'seq counted seconds reply'. Keeping the reply there lets a writer that lost it ask again.

local call, pcall, type, KEYS = redis.call, redis.pcall, type, KEYS
local markers, writer = KEYS[1], ARGV[1]

local marker = call('HGET', markers, writer)
local at, last_reply = string.match(marker or '0 0 0 ', '^(%d+) %d+ %d+ (.*)$')
if at ~= ARGV[2] then
  if tonumber(at) < tonumber(ARGV[3]) then return false end
  return at == ARGV[3] and last_reply or ''
end

local operations = cjson.decode(ARGV[5])

-- A missing right must stop the batch before the marker moves. Met later, it would pass for one bad key.
for _, op in ipairs(operations) do
  local key = KEYS[op.key]
  if op.op == 'rank' and not redis.acl_check_cmd('ZINCRBY', key, '1', 'member')
    or op.op == 'add' and not redis.acl_check_cmd('INCRBY', key, '1')
    or op.history and not redis.acl_check_cmd('HINCRBY', key, 'field', '1') then
    return redis.error_reply('NOPERM this user may not run INCRBY, HINCRBY or ZINCRBY')
  end
end

call('HSET', markers, writer, ARGV[4])

if not marker then
  local oldest = call('TIME')[1] - ARGV[6]
  local sample = call('HRANDFIELD', markers, 8, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if sample[i] ~= writer and tonumber(string.match(sample[i + 1], '^%d+ %d+ (%d+)')) < oldest then
      call('HDEL', markers, sample[i])
    end
  end
end

local answers, refusals = {}, {}

local function refuse(key, delta, failure)
  refusals[#refusals + 1] = { key, delta, failure.err }
end

local function reply()
  if #answers + #refusals == 0 then return '' end
  local text = cjson.encode({ answers = answers[1] and answers, refusals = refusals[1] and refusals })
  call('HSET', markers, writer, ARGV[4] .. text)
  return text
end

-- Plain counts come first, and are all that most batches hold. Returning before the functions below are
-- made saves a third of a small batch's time, and a Cluster gets one for each slot.
local done = 0
for _, op in ipairs(operations) do
  if op.op ~= 'add' or op.ttlMs or op.history then break end
  local before, deltas = op.key - 1, op.deltas
  for i = 1, #deltas do
    local total = pcall('INCRBY', KEYS[before + i], deltas[i])
    if type(total) == 'table' then refuse(before + i, deltas[i], total) end
  end
  done = done + 1
end
if done == #operations then return reply() end

local function answer(text)
  answers[#answers + 1] = text
end

local function shard_count(op)
  return tonumber(pcall('HGET', KEYS[op.shards[1]], op.shards[2])) or 1
end

-- The hash lives as long as its newest bucket. While it is written to, older buckets are trimmed now and then.
local function retain(hash, expire_at, before, slack)
  if expire_at == 0 then return pcall('PERSIST', hash) end
  if pcall('PEXPIREAT', hash, expire_at, 'GT') == 0 then pcall('PEXPIREAT', hash, expire_at, 'NX') end
  local trimmed = tonumber(pcall('HGET', hash, 'trimmed'))
  if trimmed and before - trimmed < slack then return end
  for _, field in ipairs(pcall('HKEYS', hash)) do
    if (tonumber(field) or before) < before then pcall('HDEL', hash, field) end
  end
  if pcall('EXISTS', hash) == 1 then pcall('HSET', hash, 'trimmed', before) end
end

-- Returns the new total, or a table with the failure.
local function add(op, key, delta)
  local total = pcall('INCRBY', KEYS[key], delta)
  if type(total) == 'table' then return total end
  if op.ttlMs then pcall('PEXPIRE', KEYS[key], op.ttlMs, 'NX') end
  if op.history then
    for i, bucket in ipairs(op.history) do
      local count = pcall('HINCRBY', KEYS[key + i], bucket[1], delta)
      if type(count) == 'table' then
        refuse(key + i, '0', count)
      elseif count == tonumber(delta) then
        retain(KEYS[key + i], bucket[2], bucket[3], bucket[4])
      end
    end
  end
  return total
end

local function stride(op)
  return op.history and #op.history + 1 or 1
end

local run = {}

function run.add(op)
  local key, step, deltas = op.key, stride(op), op.deltas
  for i = 1, #deltas do
    local total = add(op, key, deltas[i])
    if type(total) == 'table' then refuse(key, deltas[i], total) end
    key = key + step
  end
end

-- The total if adding would cross a bound. A key that holds no integer is left for INCRBY to refuse.
local function blocked_at(bounds, key, delta)
  local stored = pcall('GET', KEYS[key]) or '0'
  if type(stored) ~= 'string' or not string.match(stored, '^%-?%d+$') then return nil end
  local total = stored + delta
  return (delta < 0 and total < bounds[1] or delta > 0 and total > bounds[2]) and stored
end

function run.incr(op)
  local sharded, step, bounds, deltas = shard_count(op) > 1, stride(op), op.bounds, op.deltas
  local key, before, format = op.key, #answers, string.format
  for i = 1, #deltas do
    local blocked = bounds and not sharded and blocked_at(bounds, key, tonumber(deltas[i]))
    if blocked or bounds and sharded then
      answers[before + i] = blocked and '-' .. blocked or '~'
    else
      local total = add(op, key, deltas[i])
      answers[before + i] = type(total) == 'table' and '!' .. total.err or sharded and '~' or format('+%d', total)
    end
    key = key + step
  end
end

-- Three sets take turns. One takes new events while it has a whole window left to live, and starts with
-- one and a half, so an event is remembered for at least the window and no set needs trimming.
-- Its key outlives it by a margin in which to unlink it: Redis stands still while a huge set expires.
-- A margin that grew with the window would unlink live sets when the window is raised.
local function open_sets(first, window)
  local sets, longest, free, margin = { older = {} }, -3, nil, 5000
  for key = first, first + 2 do
    local ttl = pcall('PTTL', KEYS[key])
    if ttl >= 0 and ttl < margin and pcall('UNLINK', KEYS[key]) == 1 then ttl = -2 end
    if ttl == -2 then free = KEYS[key] else sets.older[#sets.older + 1] = KEYS[key] end
    if ttl > longest then sets.current, longest = KEYS[key], ttl end
  end
  if longest < window + margin then sets.current, sets.ttl = free or sets.current, math.ceil(window * 1.5) + margin end
  for i, key in ipairs(sets.older) do
    if key == sets.current then table.remove(sets.older, i) end
  end
  return sets
end

local function remember(sets, fingerprint)
  for _, older in ipairs(sets.older) do
    local known = pcall('SISMEMBER', older, fingerprint)
    if known ~= 0 then return known == 1 and 0 or known end
  end
  local added = pcall('SADD', sets.current, fingerprint)
  if added == 1 and sets.ttl then
    pcall('PEXPIRE', sets.current, sets.ttl)
    sets.ttl = nil
  end
  return added
end

local opened = {}

function run.once(op)
  local step = stride(op)
  for i, fingerprint in ipairs(op.fingerprints) do
    local first = op.sets[i]
    opened[first] = opened[first] or open_sets(first, op.windowMs)
    local result = remember(opened[first], fingerprint)
    if result == 1 then
      local total = add(op, op.key + (i - 1) * step, op.deltas[i])
      if type(total) == 'table' then
        -- Not counted, so not remembered. That may empty the set, and take its expiry with it.
        pcall('SREM', opened[first].current, fingerprint)
        result, opened[first] = total, nil
      end
    end
    answer(result == 1 and '+' or result == 0 and '-' or '!' .. result.err)
  end
end

function run.put(op)
  if shard_count(op) > 1 then return answer('~') end
  local stored = pcall('GET', KEYS[op.key])
  if type(stored) == 'table' then return answer('!' .. stored.err) end
  if stored and op.ifAbsent then return answer('-') end
  local result = pcall('SET', KEYS[op.key], op.value, 'KEEPTTL')
  if op.ttlMs then pcall('PEXPIRE', KEYS[op.key], op.ttlMs, 'NX') end
  answer(result.err and '!' .. result.err or '+')
end

function run.remove(op)
  local result = pcall('UNLINK', unpack(KEYS, op.key, op.key + op.count - 1))
  answer(type(result) == 'table' and '!' .. result.err or '+' .. shard_count(op))
end

function run.declare(op)
  if shard_count(op) < op.count then pcall('HSET', KEYS[op.shards[1]], op.shards[2], op.count) end
  if op.answer then answer('+') end
end

function run.rank(op)
  local board = KEYS[op.key]
  for i, member in ipairs(op.members) do
    local score = pcall('ZINCRBY', board, op.deltas[i], member)
    if type(score) == 'table' then
      refuse(op.key, '0', score)
      return
    end
    if score == '0' then pcall('ZREM', board, member) end
  end
  if op.expireAtMs then pcall('PEXPIREAT', board, op.expireAtMs) end
end

function run.rerank(op)
  local failure
  for key = op.key, op.key + op.count - 1 do
    local result = op.score == '0' and pcall('ZREM', KEYS[key], op.member) or pcall('ZADD', KEYS[key], op.score, op.member)
    if type(result) == 'table' then failure = '!' .. result.err end
  end
  answer(failure or '+')
end

for i = done + 1, #operations do run[operations[i].op](operations[i]) end
return reply()
