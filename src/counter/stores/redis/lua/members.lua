-- What apply.lua does to distinct counts. It goes in front of that script, and memory/sketches.ts is its twin.
--
-- An id has a HyperLogLog for all time and, with history, one for each hour and day. Those are its buckets. Its index
-- is a sorted set of their names by their expiry. A bucket's key is that of the index, with the name in place of 'index'.

local function member_functions(keys, denied)
  local try, members = redis.pcall, {}

  local function bucket_of(index, name)
    return string.sub(index, 1, -6) .. name
  end

  -- Never shortens a life, so a process with a short retention leaves another's history alone. Returns whether it changed.
  local function keep(key, expire_at, is_new)
    if expire_at == 0 then return try('PERSIST', key) == 1 or is_new end
    return try('PEXPIREAT', key, digits(expire_at), is_new and 'NX' or 'GT') == 1
  end

  local function list(index, name, expire_at)
    for _, oldest in ipairs(try('ZRANGE', index, '0', '1')) do
      if try('PTTL', bucket_of(index, oldest)) == -2 then try('ZREM', index, oldest) end
    end
    local is_new = try('PTTL', index) == -2
    try('ZADD', index, expire_at == 0 and 'inf' or digits(expire_at), name)
    keep(index, expire_at, is_new)
  end

  function members.cannot_add(op, key)
    local complaint = denied('PFADD', keys[key])
    for i, bucket in ipairs(op.buckets) do
      local index, own = keys[key + 1], keys[key + 1 + i]
      complaint = complaint or denied('PFADD', own) or denied('PTTL', own) or denied('ZADD', index, '1', '1')
      complaint = complaint or bucket[2] == 0 and denied('PERSIST', own) or bucket[2] > 0 and denied('PEXPIREAT', own, '1')
    end
    return complaint
  end

  -- Returns a number, or a table with the failure if the first key refuses them. A bucket that does is given to `refuse`.
  function members.add(op, key, added, refuse)
    local result = try('PFADD', keys[key], unpack(added))
    if type(result) == 'table' then return result end
    for i, bucket in ipairs(op.buckets) do
      local own = keys[key + 1 + i]
      local is_new = try('PTTL', own) == -2
      local failure = try('PFADD', own, unpack(added))
      if type(failure) == 'table' then
        refuse(key + 1 + i, '0', failure)
      elseif keep(own, bucket[2], is_new) then
        list(keys[key + 1], bucket[1], bucket[2])
      end
    end
    return result
  end

  -- Returns why it could not. The index is left for the caller, so that another try finds the rest.
  function members.remove_buckets(index, moved)
    local names = try('ZRANGE', index, '0', '-1')
    if names.err then return denied('ZRANGE', index, '0', '1') end
    for _, name in ipairs(names) do
      local bucket = bucket_of(index, name)
      if type(try('UNLINK', bucket)) == 'table' then return denied('UNLINK', bucket) or moved end
    end
  end

  return members
end
