-- Gives the next step of bringing a board up to date: the oldest stale ids, and the place of a sweep that is under way.
-- Everybody who asks gets the same step until somebody commits it. ../board-state.ts describes the keys.
--
-- KEYS  the board, its state, its stale ids
-- ARGV  the caller's epoch seconds; a new token; the last turn whose ids the caller needs, or '' for the present one;
--       'reader', 'sweeper' for a reader that also helps a sweep, or 'background', which leaves a fresh step to those
--       who have it; the counter's definitions without a board; '1' if the caller has not asked before
-- Reply as JSON: a `Claim`

local board, key, stale, role = KEYS[1], KEYS[2], KEYS[3], ARGV[4]
local IDS_PER_STEP, STEP_SECONDS, DEAD_SECONDS, DEPLOY_SECONDS, UPGRADE_SECONDS = 2000, 2, 15, 10, 3600
local now = tonumber(redis.pcall('TIME')[1] or ARGV[1])

local state, fields = {}, redis.call('HGETALL', key)
for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
local empty = not redis.call('ZRANGE', board, '0', '0')[1]
local lost = state.ranked and empty

-- A full Redis refuses only a script's first write. Whoever may not write at all gets a filled board as it is.
if type(redis.pcall('HDEL', key, '')) == 'table' then
  if lost or not state.filled then redis.call('HDEL', key, '') end
  return '{"lastTurn":0,"filled":true}'
end

local function put(field, value)
  if state[field] == value then return end
  if value then redis.call('HSET', key, field, value) else redis.call('HDEL', key, field) end
  state[field] = value
end

-- Processes that count without the board keep defining the counter anew, so the sweep comes when the last has gone.
-- If nobody has been watching them, the board was switched off, and anything may have changed.
if ARGV[5] ~= (state.unranked or '') then
  lost = lost or ARGV[6] == '1' and not state['due:deploy']
  put('due:deploy', digits(now + DEPLOY_SECONDS))
  put('unranked', ARGV[5])
end
if lost then
  for _, field in ipairs({ 'filled', 'sweep', 'claim' }) do put(field, nil) end
  if empty then put('ranked', nil) end
end

local began, watch = not state.sweep and not state.filled, false
for field, seconds in pairs(state) do
  -- A writer that has died may have changed totals that it never listed.
  local wait = string.find(field, '^writer:') and DEAD_SECONDS or string.find(field, '^due:') and 0
  if wait and not state.sweep and tonumber(seconds) + wait <= now then
    began = true
    put(field, nil)
  elseif wait then
    watch = true
  end
end
if began then put('sweep', '') end
-- Release 1.1 adds increments to the board, which can cross with totals until its last process has gone.
if began and not empty and not state.ranked then put('due:upgrade', digits(now + UPGRADE_SECONDS)) end

local turn = tonumber(state.turn or '0')
local step = state.claim and cjson.decode(state.claim)
local oldest = tonumber(redis.call('ZRANGE', stale, '0', '0', 'WITHSCORES')[2])
local from = math.min(oldest or math.huge, step and step.from or math.huge)
local claim = { lastTurn = tonumber(ARGV[3]) or turn, filled = state.filled ~= nil, began = began }
claim.unfinished = watch or state.sweep ~= nil or from < math.huge

local sweeps = state.sweep and (began or role ~= 'reader' or not state.filled)
if from > claim.lastTurn and not sweeps then return cjson.encode(claim) end
if not step then
  local ids = redis.call('ZRANGE', stale, '0', digits(IDS_PER_STEP - 1))
  if ids[1] then need('ZREM', stale, '1') end
  step = { token = ARGV[2], at = now, from = oldest, ids = ids[1] and ids, sweep = state.sweep }
  put('turn', digits(turn + 1))
  put('claim', cjson.encode(step))
  if ids[1] then redis.call('ZREM', stale, unpack(ids)) end
elseif role == 'background' and math.abs(now - step.at) < STEP_SECONDS then
  step = nil
end
claim.step = step
return cjson.encode(claim)
