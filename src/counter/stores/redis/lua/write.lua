-- Applies one request of awaited writes, exactly once, and keeps their answers in the sender's receipt. counts.lua has
-- its keys and arguments, and operations.ts describes the operations. All keys lie in one slot.
--
-- Flags 't' if the receipt's time is to be renewed, and 'r' for a replay, which a full Redis refuses whole.
-- Reply nil if the request may not follow the receipt, as a late copy may not. Otherwise '0 0 seconds outcome', with this
--       server's time if it was read, and the receipt's outcome as JSON: { answers, refusals, fault }.
--       An answer starts with '+' (done), '-' (not done), '~' (the counter has shards), '!' (refused) or '<' (not now).

local at, stamp, last_outcome = string.match(held[2] or '0 0 0 ', '^(%d+) %d+ (%d+) (.*)$')
if held[1] ~= incarnation then return false end
if at == seq then return '0 0 0 ' .. last_outcome end
if at ~= after then return false end

local operations = cjson.decode(json)
if find(flags, 't') or not held[2] then
  now = read_clock()
  stamp = digits(now and math.max(now, tonumber(writer_time)) or 9999999999)
end
local receipt = seq .. ' 0 ' .. stamp .. ' '
move_marker(receipt, not find(flags, 'r'))

-- The total if adding would cross a bound. A key that holds no integer is left for INCRBY to refuse.
local function blocked_at(bounds, key, delta)
  local stored = try('GET', keys[key]) or '0'
  if type(stored) ~= 'string' or not string.match(stored, '^%-?%d+$') then return nil end
  local total = stored + delta
  return (delta < 0 and total < bounds[1] or delta > 0 and total > bounds[2]) and stored
end

-- An increment that is one INCRBY fails whole, so its rights are asked about only once it has.
function run.incr(op)
  local shards, step, bounds, key = try('HGET', keys[op.shards[1]], op.shards[2]), stride(op), op.bounds, op.key
  local sharded, plain = (tonumber(shards) or 1) > 1, not (full or op.ttlMs or op.history or op.board)
  local common = type(shards) == 'table' and cannot_count_shards(op) or not plain and uniform and cannot_count(op, key)
  for i, delta in ipairs(op.deltas) do
    local complaint = common or not (plain or uniform) and cannot_count(op, key) or bounds and denied('GET', keys[key])
    local blocked = bounds and not sharded and blocked_at(bounds, key, tonumber(delta))
    if complaint then
      answer('<' .. complaint)
    elseif blocked or bounds and sharded then
      answer(blocked and '-' .. blocked or '~')
    else
      local total = count(op, key, i)
      if type(total) == 'table' then
        complaint = cannot_count(op, key)
        answer(complaint and '<' .. complaint or '!' .. total.err)
      else
        answer(sharded and '~' or format('+%d', total))
      end
    end
    key = key + step
  end
end

local whole, fault = pcall(function()
  for _, op in ipairs(operations) do
    if not run[op.op] then (op.op == 'once' and define_once or define_overwrites)() end
    run[op.op](op)
  end
  if now and not held[2] then prune() end
end)

local outcome = cjson.encode({
  answers = answers[1] and answers,
  refusals = refusals[1] and refusals,
  fault = not whole and (type(fault) == 'table' and fault.err or tostring(fault)) or nil,
})
try('HSET', markers, writer, receipt .. outcome)
return (now and '0 0 ' .. digits(now) .. ' ' or '0 0 0 ') .. outcome
