-- Stores a process's definitions and retentions, and returns those of all processes. ../registry.ts says why.
--
-- KEYS[1]   a hash. Under a counter's name: lines of '<nonce> <definition as JSON>', the latest first.
--           Under '': '<nonce of the last change to either hash> <number of names>'
-- KEYS[2]   a hash. Under a counter's name, as JSON: the epoch second at which its longest retention last rose, and
--           then [epoch day, minute, hour, day] for the retentions that were stated on that day, the latest first.
-- ARGV[1]   a nonce that is new for this call
-- ARGV[2]   the most names to keep
-- ARGV[3]   the most definitions to keep for one name
-- ARGV[4]   the caller's epoch seconds, for a user who may not run TIME
-- ARGV[5..] for each counter its name, a definition, and what to do with that: 'state' puts it first, 'shorten' also
--           forgets every other retention, 'offer' stores it if the name has none, and 'read' ignores it.
--
-- Reply: the field '' as it now is; 1 if the write was refused, else 0; and for each counter: the name's lines as they
--        were, 1 if there was no room for the name, when its retention last rose, and the longest for each step or 0.
--
-- There is no #!lua line, and the write may fail: a replica, a full server and a user who may only read all answer.

local FOR_EVER, DAYS_KEPT, STEPS = 1e13, 30, { 'minute', 'hour', 'day' }
local nonce, max_names, max_lines = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local version = redis.call('HGET', KEYS[1], '') or ''
local names = tonumber(string.match(version, ' (%d+)$')) or 0
local found, definitions, retentions = {}, {}, {}

local function decode(text)
  local valid, value = pcall(cjson.decode, text)
  return valid and type(value) == 'table' and value or nil
end

local now, own_clock
local function today()
  now = now or tonumber(redis.pcall('TIME')[1])
  if not now then now, own_clock = tonumber(ARGV[4]), true end
  return math.floor(now / 86400)
end

-- As a statement of today. Nil for a definition without history.
local function retention_of(definition)
  local kept = (decode(definition) or {}).retentionMs
  if type(kept) ~= 'table' then return nil end
  local statement = { today() }
  for i, step in ipairs(STEPS) do statement[i + 1] = tonumber(kept[step]) or FOR_EVER end
  return statement
end

-- Raises each step of `longest` to that of `statement`. True if any rose.
local function extend(longest, statement)
  local rose = false
  for i = 2, statement and 4 or 0 do
    if statement[i] > longest[i] then longest[i], rose = statement[i], true end
  end
  return rose
end

-- Returns the name's record with `own` stated, and its longest retention. Release 1.1 states none, so a definition
-- that is displaced counts as stated, and so do all of a name that has no record yet.
local function restate(record, lines, displaced, own, shorten)
  local latest, longest = { 0, 0, 0, 0 }, { 0, 0, 0, 0 }
  for i, line in ipairs(shorten and {} or lines) do
    if not record or displaced and i == 1 then extend(latest, retention_of(line.definition)) end
  end
  local older = {}
  for i = 2, record and not shorten and #record or 0 do
    local age = today() - record[i][1]
    if age <= 0 then extend(latest, record[i]) elseif age <= DAYS_KEPT or own_clock then older[#older + 1] = record[i] end
  end
  extend(longest, latest)
  for _, statement in ipairs(older) do extend(longest, statement) end
  local raised, had_history = record and record[1] or 0, longest[4] > 0
  if extend(longest, own) and had_history then raised = math.max(raised + 1, now) end
  extend(latest, own)
  local restated, covered = { raised }, { unpack(latest) }
  if latest[4] > 0 then restated[2] = { today(), unpack(latest, 2) } end
  -- A statement matters only if it is longer than all later ones.
  for _, statement in ipairs(older) do
    if extend(covered, statement) then restated[#restated + 1] = statement end
  end
  return restated, longest
end

for a = 5, #ARGV, 3 do
  local name, own, action = ARGV[a], ARGV[a + 1], ARGV[a + 2]
  local stored, recorded = redis.call('HGET', KEYS[1], name), redis.call('HGET', KEYS[2], name)
  local lines, kept = {}, { nonce .. ' ' .. own }
  for line, definition in string.gmatch(stored or '', '(%S+ ([^\n]+))') do
    lines[#lines + 1] = { definition = definition }
    if definition ~= own and #kept < max_lines then kept[#kept + 1] = line end
  end
  local states, room = action == 'state' or action == 'shorten', stored or names < max_names
  local puts = room and (states and (lines[1] or {}).definition ~= own or action == 'offer' and not stored)
  if puts then
    if not stored then names = names + 1 end
    table.insert(definitions, name)
    table.insert(definitions, table.concat(kept, '\n'))
  end
  local record, longest = restate(recorded and decode(recorded), lines, puts, states and retention_of(own), action == 'shorten')
  if states and room and (recorded or record[2]) and cjson.encode(record) ~= recorded then
    table.insert(retentions, name)
    table.insert(retentions, cjson.encode(record))
  end
  found[#found + 1] = { stored or '', room and 0 or 1, record[1], unpack(longest, 2) }
end

if #definitions + #retentions == 0 then return { version, 0, found } end
local changed = string.format('%s %d', nonce, names)
-- The retentions go first, so that no definition is displaced without them.
local refused = retentions[1] and type(redis.pcall('HSET', KEYS[2], unpack(retentions))) == 'table'
if refused or type(redis.pcall('HSET', KEYS[1], '', changed, unpack(definitions))) == 'table' then return { version, 1, found } end
return { changed, 0, found }
