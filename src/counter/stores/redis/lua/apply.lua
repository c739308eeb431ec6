-- Applies one batch, exactly once. counts.lua has its keys and arguments, and operations.ts describes the operations.
--
-- Flags 'a' for `adopted`, 'h' for `heard`, 'w' for `awaited`, 'c' for `cancel`, 's' if a key may lie on another node,
--       and 't' if the marker's time is to be renewed.
-- Reply nil if the batch may not follow the marker. Otherwise this server's time in seconds or nil, and the outcome:
--       '', or JSON: { refusals, back, cancelled, fault }, after a '<' that says that something was not applied.

local at, stamp, last_outcome = string.match(held[2] or '0 0 0 ', '^(%d+) %d+( %d+[ !])(.*)$')
-- See fence.lua.
local fenced = string.byte(stamp, -1) == 33
if fenced and not find(flags, 'a') then return redis.error_reply('FENCED another engine has adopted its journal') end

if find(flags, 't') or not held[2] then
  now = read_clock()
  stamp = format(fenced and ' %.0f!' or ' %.0f ', now or 9999999999)
end

if at ~= after or held[1] ~= incarnation then
  return tonumber(at) >= tonumber(seq) and { now or false, at == seq and last_outcome or '' }
end
if string.byte(last_outcome) == 60 and not find(flags, 'h') then return false end
local operations = cjson.decode(json)
move_marker(seq .. ' ' .. counted .. stamp, find(flags, 'w'))

local MOVED, spans, members = 'MOVED', find(flags, 's'), nil
-- The counts that are handed back, and their size.
local back, back_size = {}, 0

-- Neighbours share an entry, and only the first entries have a complaint, since the marker must hold them all.
local function hand_back(part, item, complaint)
  local last = back[#back]
  if last and last[1] == part and last[3] == item - 1 then
    last[3] = item
  else
    back[#back + 1] = { part, item - 1, item, #back < 5 and complaint or '' }
  end
end

-- Redis answers for keys of one slot only if that is this node's, and while the slot moves only if it has them all.
local function away(first, last)
  if not spans or type(try('EXISTS', unpack(keys, first, last or first))) ~= 'table' then return nil end
  return denied('EXISTS', keys[first]) or MOVED
end

-- Why a count that INCRBY refused should wait.
local function may_pass(key, failure)
  if is_lasting(failure) then return locked(key) end
  return denied('INCRBY', keys[key], '1') or spans and MOVED or failure.err
end

local function cannot_count(op, key)
  if not op.members then return cannot_add(op, key) end
  members = members or member_functions(keys, denied)
  return full or members.cannot_add(op, key)
end

local run = {}

-- A delta of '0' has left the batch. A count that is one INCRBY fails whole, so it needs no questions beforehand.
function run.add(op)
  local key, step, deltas = op.key, stride(op), op.deltas
  local plain = not (full or op.ttlMs or op.history or op.members or op.board)
  local common = not plain and uniform and cannot_count(op, key)
  for i = 1, #deltas do
    local delta, complaint, total = deltas[i], nil, nil
    if delta ~= '0' and plain then
      total = try('INCRBY', keys[key], delta)
    elseif delta ~= '0' then
      complaint = (op.history or step > 1) and away(key, key + step - 1) or common or not uniform and cannot_count(op, key)
      total = not complaint and (op.members and members.add(op, key, op.members[i], refuse) or add(op, key, delta))
    end
    if type(total) == 'table' then
      complaint = may_pass(key, total)
      if not complaint then refuse(key, delta, total) end
    end
    if complaint then
      hand_back(op.part, i, complaint)
      back_size = back_size + math.abs(delta)
    end
    key = key + step
  end
end

function run.rank(op)
  local complaint = away(op.key, op.key + #op.expiries - 1) or full or cannot_score(op)
  if not complaint then return score(op, op.members, op.deltas) end
  for i = 1, #op.deltas do hand_back(op.part, i, complaint) end
end

function run.declare(op)
  local result, key = declare(op), op.shards[1]
  local complaint = type(result) == 'table' and (denied('HSET', keys[key], '1', '1') or away(key) or result.err)
  if complaint == MOVED then
    back[#back + 1] = { op.part, 0, 0, MOVED }
  elseif complaint then
    refuse(key, '0', { err = complaint })
  end
end

local whole, fault = pcall(function()
  for _, op in ipairs(operations) do run[op.op](op) end
  if now and not held[2] then prune() end
end)

local cancelled = find(flags, 'c') and true
if whole and not cancelled and #refusals + #back == 0 then return { now or false, '' } end
-- The next batch would overwrite this outcome, so it waits until the writer has heard of it.
local outcome = '<' .. cjson.encode({
  refusals = refusals[1] and refusals,
  back = back[1] and back,
  cancelled = cancelled,
  fault = not whole and (type(fault) == 'table' and fault.err or tostring(fault)) or nil,
})
try('HSET', markers, writer, seq .. ' ' .. digits(math.max(counted - back_size, 0)) .. stamp .. outcome)
return { now or false, outcome }
