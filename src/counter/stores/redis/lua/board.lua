-- The part of apply.lua that puts totals on an all-time board. ../board-state.ts describes the keys, which lie from
-- `board.key` on: the board, its state, its stale ids, and the record of shards.

local function board_functions(keys, denied, refuse)
  local try, opened, functions = redis.pcall, {}, {}

  function functions.cannot_rank(board)
    local key, stale = keys[board.key], keys[board.key + 2]
    return denied('ZADD', key, '1', '1') or denied('ZREM', key, '1') or denied('ZADD', stale, '1', '1')
  end

  local function open(board)
    local claim, ranked, turn = unpack(try('HMGET', keys[board.key + 1], 'claim', 'ranked', 'turn'))
    local sharded = (tonumber(try('HGET', keys[board.key + 3], board.name)) or 1) > 1
    -- Writing to a board that was deleted, or that release 1.1 has made, would hide that from the next claim.
    local intact = try('EXISTS', keys[board.key]) == (ranked and 1 or 0)
    opened[board.key] = { direct = intact and not sharded, claim = claim, ranked = ranked, turn = turn or '0' }
    return opened[board.key]
  end

  function functions.rank(board, i, total)
    local state, key, id, result = opened[board.key] or open(board), keys[board.key], board.ids[i], nil
    local direct = state.direct and not board.partial
    if direct and total == 0 then
      result = try('ZREM', key, id)
      if try('EXISTS', key) == 0 then state.ranked = not try('HDEL', keys[board.key + 1], 'ranked') end
    elseif direct then
      result = try('ZADD', key, digits(-total), id)
      state.ranked = state.ranked or try('HSET', keys[board.key + 1], 'ranked', '1')
    end
    -- An open step may have read the total before this write, and commit it after.
    if not direct or state.claim then result = try('ZADD', keys[board.key + 2], 'NX', state.turn, id) end
    if type(result) == 'table' and not state.failed then
      state.failed = true
      refuse(board.key, '0', result)
    end
  end

  return functions
end
