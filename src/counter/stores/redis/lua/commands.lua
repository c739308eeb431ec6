-- The part of write.lua that goes between counts.lua and that script: its commands, but for increments.
-- Making a function takes about as long as a call to Redis, so each kind of command makes its own once it is met.

local answers, run = {}, {}

local function answer(reply)
  answers[#answers + 1] = reply
end

local function cannot_count(op, key)
  return cannot_add(op, key) or op.windows and cannot_score(op.windows)
end

local function count(op, key, i)
  local total = add(op, key, op.deltas[i])
  if op.windows and type(total) ~= 'table' then score(op.windows, { op.board.ids[i] }, { digits(0 - op.deltas[i]) }) end
  return total
end

local function cannot_count_shards(op)
  return denied('HGET', keys[op.shards[1]], '1')
end

local function define_once()
  local opened = {}

  local function cannot_remember(first)
    for key = first, uniform and first or first + 2 do
      local set = keys[key]
      local complaint = denied('PTTL', set) or denied('UNLINK', set) or denied('PEXPIRE', set, '1')
      complaint = complaint or denied('SISMEMBER', set, '1') or denied('SADD', set, '1') or denied('SREM', set, '1')
      if complaint then return complaint end
    end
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

  function run.once(op)
    local step, common = stride(op), uniform and cannot_count(op, op.key)
    for i, fingerprint in ipairs(op.fingerprints) do
      local first, key = op.sets[i], op.key + (i - 1) * step
      opened[first] = opened[first] or open_sets(first, op.windowMs)
      local complaint = common or opened[first].complaint or not uniform and cannot_count(op, key)
      local result = not complaint and remember(opened[first], fingerprint)
      local total = result == 1 and count(op, key, i)
      if type(total) == 'table' then
        -- Not counted, so not remembered. That may empty the set, and take its expiry with it.
        try('SREM', opened[first].current, fingerprint)
        result, opened[first] = total, nil
        if is_lasting(total) then complaint = locked(key) else complaint = total.err end
      end
      answer(complaint and '<' .. complaint or result == 1 and '+' or result == 0 and '-' or '!' .. result.err)
    end
  end
end

local function define_overwrites()
  local function cannot_replace(op)
    boards = boards or op.board and board_functions(keys, denied, refuse)
    return cannot_count_shards(op) or locked(op.key) or op.board and boards.cannot_rank(op.board)
  end

  function run.put(op)
    local key = keys[op.key]
    local complaint = full or denied('GET', key) or denied('SET', key, '1') or op.ttlMs and denied('PEXPIRE', key, '1')
    complaint = complaint or cannot_replace(op)
    if complaint then return answer('<' .. complaint) end
    if shard_count(op) > 1 then return answer('~') end
    local stored = try('GET', key)
    if type(stored) == 'table' then return answer('!' .. stored.err) end
    if stored and op.ifAbsent then return answer('-') end
    local result = try('SET', key, op.value, 'KEEPTTL')
    if op.ttlMs then try('PEXPIRE', key, digits(op.ttlMs), 'NX') end
    if op.board and not result.err then boards.rank(op.board, 1, tonumber(op.value)) end
    answer(result.err and '!' .. result.err or '+')
  end

  function run.remove(op)
    local complaint = cannot_replace(op)
    for key = op.key, op.key + op.count - 1 do complaint = complaint or denied('UNLINK', keys[key]) end
    complaint = complaint or op.indexed and member_functions(keys, denied).remove_buckets(keys[op.key + 1])
    if complaint then return answer('<' .. complaint) end
    local result = try('UNLINK', unpack(keys, op.key, op.key + op.count - 1))
    if op.board and type(result) ~= 'table' then boards.rank(op.board, 1, 0) end
    answer(type(result) == 'table' and '!' .. result.err or '+' .. shard_count(op))
  end

  function run.declare(op)
    local result = declare(op)
    answer(type(result) == 'table' and '<' .. (denied('HSET', keys[op.shards[1]], '1', '1') or result.err) or '+')
  end

  function run.unrank(op)
    local last = op.key + op.count - 1
    local complaint = nil
    for key = op.key, last do complaint = complaint or denied('ZREM', keys[key], '1') end
    if complaint then return answer('<' .. complaint) end
    local failure
    for key = op.key, last do
      local result = try('ZREM', keys[key], op.member)
      if type(result) == 'table' then failure = '!' .. result.err end
    end
    answer(failure or '+')
  end
end
