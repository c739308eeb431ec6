-- Applies one batch, exactly once. operations.ts describes the operations; memory/run.ts is the twin of this file.
--
-- KEYS  1 the partition's markers, then those that the operations name by position. If they span slots, or an ACL
--       refuses one, only the markers are declared, and the whole list comes before the other arguments.
-- ARGV  writer, incarnation, after, seq, counted, the writer's time in seconds, flags, operations as JSON
--       The flags are 'a' for `adopted`, 'h' for `heard`, 'w' for `awaited`, 'c' for `cancel`, 's' if a key may
--       lie on another node, and 't' if the marker's time is to be renewed.
-- Reply nil if the batch may not follow the marker. Otherwise this server's time in seconds or nil, and the outcome:
--       '', or JSON: { answers, refusals, back, cancelled, fault }, after a '<' if something was not applied.
--
-- A marker is 'seq counted seconds outcome'. Keeping the outcome there lets a writer that lost it ask again.
-- Redis undoes nothing when a script raises, so once the marker has moved nothing may raise.

local try, type, find, format, KEYS, ARGV = redis.pcall, type, string.find, string.format, KEYS, ARGV
local declared = #ARGV == 8
local keys = declared and KEYS or ARGV
local writer, incarnation, after, seq, counted, writer_time, flags, json = unpack(ARGV, #ARGV - 7)
local markers = KEYS[1]
local MARKER_SECONDS, NEVER, MAX_SKEW_SECONDS = 7 * 86400, 9999999999, 60

local held = redis.call('HMGET', markers, 'incarnation', writer)
local at, stamp, last_outcome = string.match(held[2] or '0 0 0 ', '^(%d+) %d+( %d+[ !])(.*)$')
-- See fence.lua.
local fenced = string.byte(stamp, -1) == 33
if fenced and not find(flags, 'a') then return redis.error_reply('FENCED another engine has adopted its journal') end

-- TIME is in neither @read nor @write, but an expiry tells the time too.
local now
if find(flags, 't') or not held[2] then
  now = tonumber(try('TIME')[1])
  if not now and try('SET', markers .. ':clock', '', 'PX', '1000').ok then
    local expiry = try('PEXPIRETIME', markers .. ':clock')
    now = type(expiry) == 'number' and expiry > 0 and math.floor(expiry / 1000) - 1 or nil
  end
  stamp = format(fenced and ' %.0f!' or ' %.0f ', now or NEVER)
end

if at ~= after or held[1] ~= incarnation then
  return tonumber(at) >= tonumber(seq) and { now or false, at == seq and last_outcome or '' }
end
if string.byte(last_outcome) == 60 and not find(flags, 'h') then return false end
local operations = cjson.decode(json)

-- A full Redis refuses a script's first write if that needs memory, and no later one. This is why there is no #!lua
-- line. For a caller who may be deleting, the script goes on and hands back all that would take memory.
local moved, full = try('HSET', markers, writer, seq .. ' ' .. counted .. stamp), nil
if type(moved) == 'table' then
  full = find(flags, 'w') and string.match(moved.err, '^OOM[^.]*')
  if full then try('HDEL', markers, '') end
  redis.call('HSET', markers, writer, seq .. ' ' .. counted .. stamp)
end

local answers, spans = {}, find(flags, 's')

-- Most batches hold only plain increments, each of which is one call that fails whole. Doing those before the
-- functions below are made halves the time of a small batch. It stops at the first that needs more care.
local next_op, next_item = 1, 1
while operations[next_op] and not full do
  local op = operations[next_op]
  local answered, before, deltas = op.op == 'incr', (op.key or 0) - 1, op.deltas
  if op.ttlMs or op.history or op.members or op.bounds or op.board or not (answered or op.op == 'add') then break end
  if answered and try('HGET', keys[op.shards[1]], op.shards[2]) then break end
  for i = 1, #deltas do
    local total = (answered or deltas[i] ~= '0') and try('INCRBY', keys[before + i], deltas[i])
    if type(total) == 'table' then break end
    if answered then answers[#answers + 1] = format('+%d', total) end
    next_item = i + 1
  end
  if next_item <= #deltas then break end
  next_op, next_item = next_op + 1, 1
end
if not operations[next_op] and held[2] and not find(flags, 'c') then
  if not answers[1] then return { now or false, '' } end
  local outcome = '{"answers":["' .. table.concat(answers, '","') .. '"]}'
  try('HSET', markers, writer, seq .. ' ' .. counted .. stamp .. outcome)
  return { now or false, outcome }
end

local refusals, back = {}, {}
-- Why each key's counts were handed back; no command overtakes them. And the size of those counts.
local waiting, waiting_size = {}, 0

local function answer(reply)
  answers[#answers + 1] = reply
end

local function refuse(key, delta, failure)
  refusals[#refusals + 1] = { key, delta, failure.err }
end

-- Neighbours share an entry, and only the first entries have a complaint, since the marker must hold them all.
local function hand_back(part, item, complaint)
  local last = back[#back]
  if last and last[1] == part and last[3] == item - 1 then
    last[3] = item
  else
    back[#back + 1] = { part, item - 1, item, #back < 5 and complaint or '' }
  end
end

-- Asked before an item's first write, so that it is applied whole or not at all.
local function denied(command, key, ...)
  local known, allowed = pcall(redis.acl_check_cmd, command, key, ...)
  if not (known and allowed) then return format('NOPERM this user may not run %s on %s', command, key) end
end

-- Whether one key's rights stand for all. No pattern but * matches the empty key.
local uniform = declared or not denied('INCRBY', '', '1')
local MOVED = 'MOVED'

-- Redis answers for keys of one slot only if that is this node's, and while the slot moves only if it has them all.
local function away(first, last)
  if not spans or type(try('EXISTS', unpack(keys, first, last or first))) ~= 'table' then return nil end
  return denied('EXISTS', keys[first]) or MOVED
end

local function hand_back_command(complaint)
  answer('<' .. complaint)
end

local members, boards = member_functions(keys, denied), board_functions(keys, denied, refuse)

local function cannot_add(op, key)
  if op.members then return full or members.cannot_add(op, key) end
  local complaint = full or denied('INCRBY', keys[key], '1') or op.ttlMs and denied('PEXPIRE', keys[key], '1')
  complaint = complaint or op.board and boards.cannot_rank(op.board)
  for i, bucket in ipairs(op.history or {}) do
    local hash = keys[key + i]
    complaint = complaint or denied('HINCRBY', hash, '1', '1')
    complaint = complaint or bucket[2] == 0 and denied('PERSIST', hash) or bucket[2] > 0 and denied('PEXPIREAT', hash, '1')
  end
  return complaint
end

-- A lock is text that expires, so its key will be free for counts again.
local function locked(key)
  local stored = try('GET', keys[key])
  if type(stored) == 'string' and not (find(stored, '^%-?%d+$') or find(stored, '^HYLL')) and try('PTTL', keys[key]) ~= -1 then
    return 'it holds text that expires, as a lock does'
  end
end

-- Why a count that INCRBY refused should wait. Only what its key holds can make it fail for good.
local function may_pass(key, failure)
  local lasting = find(failure.err, 'WRONGTYPE') or find(failure.err, 'integer') or find(failure.err, 'overflow')
  if lasting or find(failure.err, 'INVALIDOBJ') then return locked(key) end
  return denied('INCRBY', keys[key], '1') or spans and MOVED or failure.err
end

-- The hash lives as long as its newest bucket. While it is written to, older buckets are trimmed now and then.
-- Writers hear within seconds that the retention has risen. For a minute, those who have heard say so in the hash,
-- and those who have not leave it alone.
local function retain(hash, expire_at, before, slack, raised_at)
  local news = now and now - raised_at < 60
  local state = (expire_at > 0 or news) and try('HMGET', hash, 'trimmed', 'raised') or {}
  local trimmed, marked = tonumber(state[1]), tonumber(state[2]) or 0
  if news and raised_at > marked then try('HSET', hash, 'raised', digits(raised_at)) end
  if expire_at == 0 then return try('PERSIST', hash) end
  if now and marked > raised_at and math.abs(now - marked) < 60 then return end
  if try('PEXPIREAT', hash, digits(expire_at), 'GT') == 0 then try('PEXPIREAT', hash, digits(expire_at), 'NX') end
  if not now then return end
  -- `before` is on the writer's clock. Moved back, it may lie within a bucket, and the longest has 25 hours.
  if writer_time - now > MAX_SKEW_SECONDS then before = before - math.ceil((writer_time - now) / 60) - 25 * 60 end
  if trimmed and trimmed <= now / 60 and before - trimmed < slack then return end
  for _, field in ipairs(try('HKEYS', hash)) do
    if (tonumber(field) or before) < before then try('HDEL', hash, field) end
  end
  if try('EXISTS', hash) == 1 then try('HSET', hash, 'trimmed', digits(before)) end
end

local function stride(op)
  return op.stride or op.history and #op.history + 1 or 1
end

-- Returns the new total, or a table with the failure.
local function add(op, key, delta)
  local total = op.historyOnly and 0 or try('INCRBY', keys[key], delta)
  if type(total) == 'table' then return total end
  if op.ttlMs then try('PEXPIRE', keys[key], digits(op.ttlMs), 'NX') end
  if op.board then boards.rank(op.board, (key - op.key) / stride(op) + 1, total) end
  if op.history then
    for i, bucket in ipairs(op.history) do
      local count = try('HINCRBY', keys[key + i], bucket[1], delta)
      if type(count) == 'table' then
        refuse(key + i, '0', count)
      elseif count == tonumber(delta) then
        retain(keys[key + i], unpack(bucket, 2))
      end
    end
  end
  return total
end

local run = {}

-- A delta of '0' has left the batch.
function run.add(op, from)
  local key, step, deltas = op.key + from - 1, stride(op), op.deltas
  local common = uniform and cannot_add(op, key)
  for i = from, #deltas do
    local delta = deltas[i]
    if delta ~= '0' then
      local complaint = (op.history or step > 1) and away(key, key + step - 1)
      complaint = complaint or common or not uniform and cannot_add(op, key)
      if not complaint then
        local total = op.members and members.add(op, key, op.members[i], refuse) or add(op, key, delta)
        if type(total) == 'table' then
          complaint = may_pass(key, total)
          if not complaint then refuse(key, delta, total) end
        end
      end
      if complaint then
        hand_back(op.part, i, complaint)
        waiting[keys[key]], waiting_size = complaint, waiting_size + math.abs(delta)
      end
    end
    key = key + step
  end
end

function run.rank(op)
  local complaint = away(op.key, op.key + #op.expiries - 1) or full
  for b = 1, #op.expiries do
    local board = keys[op.key + b - 1]
    complaint = complaint or denied('ZINCRBY', board, '1', '1') or denied('ZREM', board, '1')
    complaint = complaint or denied('PEXPIREAT', board, '1')
  end
  if complaint then
    for i = 1, #op.deltas do hand_back(op.part, i, complaint) end
    return
  end
  for b, expire_at in ipairs(op.expiries) do
    local board = keys[op.key + b - 1]
    for i, member in ipairs(op.members) do
      local score = op.deltas[i] ~= '0' and try('ZINCRBY', board, op.deltas[i], member)
      if type(score) == 'table' then
        refuse(op.key + b - 1, '0', score)
        break
      end
      if score == '0' then try('ZREM', board, member) end
    end
    try('PEXPIREAT', board, digits(expire_at))
  end
end

local function shard_count(op)
  return tonumber(try('HGET', keys[op.shards[1]], op.shards[2])) or 1
end

local function cannot_count_shards(op)
  return denied('HGET', keys[op.shards[1]], '1')
end

-- The total if adding would cross a bound. A key that holds no integer is left for INCRBY to refuse.
local function blocked_at(bounds, key, delta)
  local stored = try('GET', keys[key]) or '0'
  if type(stored) ~= 'string' or not string.match(stored, '^%-?%d+$') then return nil end
  local total = stored + delta
  return (delta < 0 and total < bounds[1] or delta > 0 and total > bounds[2]) and stored
end

local function cannot_incr(op, key)
  return cannot_add(op, key) or cannot_count_shards(op) or op.bounds and denied('GET', keys[key])
end

function run.incr(op, from)
  local sharded, step, bounds, deltas = shard_count(op) > 1, stride(op), op.bounds, op.deltas
  local key, common = op.key + from - 1, uniform and cannot_incr(op, op.key) or away(op.shards[1])
  for i = from, #deltas do
    local complaint = common or waiting[keys[key]] or not uniform and cannot_incr(op, key) or away(key, key + step - 1)
    local blocked = bounds and not sharded and blocked_at(bounds, key, tonumber(deltas[i]))
    if complaint then
      hand_back_command(complaint)
    elseif blocked or bounds and sharded then
      answer(blocked and '-' .. blocked or '~')
    else
      local total = add(op, key, deltas[i])
      answer(type(total) == 'table' and '!' .. total.err or sharded and '~' or format('+%d', total))
    end
    key = key + step
  end
end

local function cannot_remember(first)
  for key = first, uniform and first or first + 2 do
    local set = keys[key]
    local complaint = denied('PTTL', set) or denied('UNLINK', set) or denied('PEXPIRE', set, '1')
    complaint = complaint or denied('SISMEMBER', set, '1') or denied('SADD', set, '1') or denied('SREM', set, '1')
    if complaint then return complaint end
  end
  return away(first, first + 2)
end

-- Three sets take turns. One takes new events while it has a whole window left to live, and starts with
-- one and a half, so an event is remembered for at least the window and no set needs trimming.
-- Its key outlives it by a margin in which to unlink it: Redis stands still while a huge set expires.
-- A margin that grew with the window would unlink live sets when the window is raised.
local function open_sets(first, window)
  local sets, longest, free, margin = { older = {}, complaint = cannot_remember(first) }, -3, nil, 5000
  if sets.complaint then return sets end
  for key = first, first + 2 do
    local ttl = try('PTTL', keys[key])
    if ttl >= 0 and ttl < margin and try('UNLINK', keys[key]) == 1 then ttl = -2 end
    if ttl == -2 then free = keys[key] else sets.older[#sets.older + 1] = keys[key] end
    if ttl > longest then sets.current, longest = keys[key], ttl end
  end
  if longest < window + margin then sets.current, sets.ttl = free or sets.current, math.ceil(window * 1.5) + margin end
  for i, key in ipairs(sets.older) do
    if key == sets.current then table.remove(sets.older, i) end
  end
  return sets
end

local function remember(sets, fingerprint)
  for _, older in ipairs(sets.older) do
    local known = try('SISMEMBER', older, fingerprint)
    if known ~= 0 then return known == 1 and 0 or known end
  end
  local added = try('SADD', sets.current, fingerprint)
  if added == 1 and sets.ttl then
    try('PEXPIRE', sets.current, digits(sets.ttl))
    sets.ttl = nil
  end
  return added
end

local opened = {}

function run.once(op)
  local step, common = stride(op), uniform and cannot_add(op, op.key)
  for i, fingerprint in ipairs(op.fingerprints) do
    local first, key = op.sets[i], op.key + (i - 1) * step
    opened[first] = opened[first] or open_sets(first, op.windowMs)
    local complaint = common or waiting[keys[key]] or opened[first].complaint or not uniform and cannot_add(op, key)
    complaint = complaint or away(key, key + step - 1)
    local result = not complaint and remember(opened[first], fingerprint)
    if result == 1 then
      local total = add(op, key, op.deltas[i])
      if type(total) == 'table' then
        -- Not counted, so not remembered. That may empty the set, and take its expiry with it.
        try('SREM', opened[first].current, fingerprint)
        result, opened[first], complaint = total, nil, may_pass(key, total)
      end
    end
    if complaint then
      hand_back_command(complaint)
    else
      answer(result == 1 and '+' or result == 0 and '-' or '!' .. result.err)
    end
  end
end

function run.put(op)
  local key = keys[op.key]
  local complaint = full or waiting[key] or cannot_count_shards(op) or denied('GET', key) or denied('SET', key, '1')
  complaint = complaint or op.ttlMs and denied('PEXPIRE', key, '1') or away(op.shards[1]) or away(op.key) or locked(op.key)
  complaint = complaint or op.board and boards.cannot_rank(op.board)
  if complaint then return hand_back_command(complaint) end
  if shard_count(op) > 1 then return answer('~') end
  local stored = try('GET', key)
  if type(stored) == 'table' then return answer('!' .. stored.err) end
  if stored and op.ifAbsent then return answer('-') end
  local result = try('SET', key, op.value, 'KEEPTTL')
  if op.ttlMs then try('PEXPIRE', key, digits(op.ttlMs), 'NX') end
  if op.board and not result.err then boards.rank(op.board, 1, tonumber(op.value)) end
  answer(result.err and '!' .. result.err or '+')
end

-- Removing may overtake counts that wait, since the writer then drops them.
function run.remove(op)
  local complaint = cannot_count_shards(op) or away(op.shards[1]) or away(op.key, op.key + op.count - 1) or locked(op.key)
  for key = op.key, op.key + op.count - 1 do complaint = complaint or denied('UNLINK', keys[key]) end
  complaint = complaint or op.board and boards.cannot_rank(op.board)
  complaint = complaint or op.indexed and members.remove_buckets(keys[op.key + 1], spans and MOVED)
  if complaint then return hand_back_command(complaint) end
  local result = try('UNLINK', unpack(keys, op.key, op.key + op.count - 1))
  if op.board and type(result) ~= 'table' then boards.rank(op.board, 1, 0) end
  answer(type(result) == 'table' and '!' .. result.err or '+' .. shard_count(op))
end

function run.declare(op)
  local hash, name = keys[op.shards[1]], op.shards[2]
  local result = shard_count(op) >= op.count and 0 or try('HSET', hash, name, digits(op.count))
  local complaint = type(result) == 'table' and (denied('HSET', hash, '1', '1') or away(op.shards[1]) or result.err)
  if not op.part then
    answer(complaint and '<' .. complaint or '+')
  elseif complaint == MOVED then
    back[#back + 1] = { op.part, 0, 0, MOVED }
  elseif complaint then
    refuse(op.shards[1], '0', { err = complaint })
  end
end

function run.unrank(op)
  local last = op.key + op.count - 1
  local complaint = away(op.key, last)
  for key = op.key, last do complaint = complaint or denied('ZREM', keys[key], '1') end
  if complaint then return hand_back_command(complaint) end
  local failure
  for key = op.key, last do
    local result = try('ZREM', keys[key], op.member)
    if type(result) == 'table' then failure = '!' .. result.err end
  end
  answer(failure or '+')
end

-- A new writer clears away a few markers that are a week old. Without the rights, they stay.
local function prune()
  local sample = try('HRANDFIELD', markers, '8', 'WITHVALUES')
  for i = 1, #sample, 2 do
    local seconds = tonumber(string.match(sample[i + 1], '^%d+ %d+ (%d+)'))
    if seconds and seconds < now - MARKER_SECONDS then try('HDEL', markers, sample[i]) end
  end
end

local whole, fault = pcall(function()
  for i = next_op, #operations do run[operations[i].op](operations[i], i == next_op and next_item or 1) end
  if now and not held[2] then prune() end
end)

local cancelled = find(flags, 'c') and true
if whole and not cancelled and #answers + #refusals + #back == 0 then return { now or false, '' } end
-- The next batch would overwrite this outcome, so it waits until the writer has heard of all that was not applied.
local unapplied = cancelled or back[1] or refusals[1] or not whole
for i = 1, #answers do unapplied = unapplied or string.byte(answers[i]) == 60 end
local outcome = (unapplied and '<' or '') .. cjson.encode({
  answers = answers[1] and answers,
  refusals = refusals[1] and refusals,
  back = back[1] and back,
  cancelled = cancelled,
  fault = not whole and (type(fault) == 'table' and fault.err or tostring(fault)) or nil,
})
try('HSET', markers, writer, seq .. ' ' .. digits(math.max(counted - waiting_size, 0)) .. stamp .. outcome)
return { now or false, outcome }
