-- What apply.lua and write.lua have in common: it goes in front of both. memory/run.ts is their twin.
--
-- KEYS  1 the slot's markers, then those that the operations name by position. If they span slots, or an ACL
--       refuses one, only the markers are declared, and the whole list comes before the other arguments.
-- ARGV  writer, incarnation, after, seq, counted, the writer's time in seconds, flags, operations as JSON
--
-- A marker or a receipt is 'seq counted seconds outcome'. Keeping the outcome there lets a writer that lost it ask again.
-- Redis undoes nothing when a script raises, so once that field has moved nothing may raise.

local try, type, find, format, KEYS, ARGV = redis.pcall, type, string.find, string.format, KEYS, ARGV
local declared = #ARGV == 8
local keys = declared and KEYS or ARGV
local writer, incarnation, after, seq, counted, writer_time, flags, json = unpack(ARGV, #ARGV - 7)
local markers = KEYS[1]
local held = redis.call('HMGET', markers, 'incarnation', writer)
-- This server's time in seconds; why nothing that takes memory can be written; and the functions of board.lua.
local now, full, boards
local refusals = {}

-- TIME is in neither @read nor @write, but an expiry tells the time too.
local function read_clock()
  local seconds = tonumber(try('TIME')[1])
  if seconds or not try('SET', markers .. ':clock', '', 'PX', '1000').ok then return seconds end
  local expiry = try('PEXPIRETIME', markers .. ':clock')
  return type(expiry) == 'number' and expiry > 0 and math.floor(expiry / 1000) - 1 or nil
end

-- A full Redis refuses a script's first write if that needs memory, and no later one. This is why there is no #!lua
-- line. For a caller who may be deleting, the script goes on and hands back all that would take memory.
local function move_marker(marker, awaited)
  local moved = try('HSET', markers, writer, marker)
  if type(moved) ~= 'table' then return end
  full = awaited and string.match(moved.err, '^OOM[^.]*')
  if full then try('HDEL', markers, '') end
  redis.call('HSET', markers, writer, marker)
end

-- A new writer clears away a few markers that are a week old, and receipts that are ten minutes old. A fresh one that
-- is missing would have its counts sent again, so both clocks must agree, and a receipt has the later of their times.
local function prune()
  local sample = try('HRANDFIELD', markers, '8', 'WITHVALUES')
  for i = 1, #sample, 2 do
    local seconds = tonumber(string.match(sample[i + 1], '^%d+ %d+ (%d+)'))
    local lifetime = find(sample[i], '^r1:') and 600 or 7 * 86400
    if seconds and seconds < math.min(now, tonumber(writer_time)) - lifetime then try('HDEL', markers, sample[i]) end
  end
end

local function refuse(key, delta, failure)
  refusals[#refusals + 1] = { key, delta, failure.err }
end

-- Asked before an item's first write, so that it is applied whole or not at all.
local function denied(command, key, ...)
  local known, allowed = pcall(redis.acl_check_cmd, command, key, ...)
  if not (known and allowed) then return format('NOPERM this user may not run %s on %s', command, key) end
end

-- Whether one key's rights stand for all. No pattern but * matches the empty key.
local uniform = declared or not denied('INCRBY', '', '1')

local function cannot_add(op, key)
  local complaint = full or denied('INCRBY', keys[key], '1') or op.ttlMs and denied('PEXPIRE', keys[key], '1')
  boards = boards or op.board and board_functions(keys, denied, refuse)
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

-- Whether INCRBY has failed for what its key holds. Nothing else can make a count fail for good.
local function is_lasting(failure)
  local err = failure.err
  return find(err, 'WRONGTYPE') or find(err, 'integer') or find(err, 'overflow') or find(err, 'INVALIDOBJ')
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
  if writer_time - now > 60 then before = before - math.ceil((writer_time - now) / 60) - 25 * 60 end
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

local function cannot_score(windows)
  for key = windows.key, windows.key + #windows.expiries - 1 do
    local board = keys[key]
    local complaint = denied('ZINCRBY', board, '1', '1') or denied('ZREM', board, '1') or denied('PEXPIREAT', board, '1')
    if complaint then return complaint end
  end
end

-- Adds to members' scores on the boards of some windows.
local function score(windows, members, deltas)
  for b, expire_at in ipairs(windows.expiries) do
    local board = keys[windows.key + b - 1]
    for i, member in ipairs(members) do
      local sum = deltas[i] ~= '0' and try('ZINCRBY', board, deltas[i], member)
      if type(sum) == 'table' then
        refuse(windows.key + b - 1, '0', sum)
        break
      end
      if sum == '0' then try('ZREM', board, member) end
    end
    try('PEXPIREAT', board, digits(expire_at))
  end
end

local function shard_count(op)
  return tonumber(try('HGET', keys[op.shards[1]], op.shards[2])) or 1
end

-- Raises the highest shard count. Returns a table if that fails.
local function declare(op)
  return shard_count(op) >= op.count and 0 or try('HSET', keys[op.shards[1]], op.shards[2], digits(op.count))
end
