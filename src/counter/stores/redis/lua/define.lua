-- Puts a process's definitions first among those of their names, and returns the others. ../registry.ts says why.
--
-- KEYS[1]   a hash. Under a counter's name: lines of '<nonce> <definition as JSON>', the latest first.
--           Under '': '<nonce of the last change> <number of names>'
-- ARGV[1]   a nonce that is new for this call
-- ARGV[2]   the most names to keep
-- ARGV[3]   the most definitions to keep for one name
-- ARGV[4..] for each counter its name, and then its definition
--
-- Reply: the field '' as it now is; 1 if the write was refused, else 0; for each counter the other definitions' lines;
--        for each counter 1 if one of those came first, else 0.
--
-- There is no #!lua line, and the write may fail: a replica, a full server and a user who may only read all answer.

local nonce, max_names, max_lines = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local version = redis.call('HGET', KEYS[1], '') or ''
local names = tonumber(string.match(version, ' (%d+)$')) or 0
local others, behind, changes = {}, {}, {}

for a = 4, #ARGV, 2 do
  local name, own = ARGV[a], ARGV[a + 1]
  local stored = redis.call('HGET', KEYS[1], name)
  local lines, latest = {}, nil
  for line, definition in string.gmatch(stored or '', '(%S+ ([^\n]+))') do
    latest = latest or definition
    if definition ~= own then lines[#lines + 1] = line end
  end
  others[#others + 1] = lines
  behind[#behind + 1] = latest and latest ~= own and 1 or 0
  if latest ~= own and (stored or names < max_names) then
    if not stored then names = names + 1 end
    changes[#changes + 1] = name
    changes[#changes + 1] = table.concat({ nonce .. ' ' .. own, unpack(lines, 1, math.min(#lines, max_lines - 1)) }, '\n')
  end
end

if #changes == 0 then return { version, 0, others, behind } end
local changed = string.format('%s %d', nonce, names)
if type(redis.pcall('HSET', KEYS[1], '', changed, unpack(changes))) == 'table' then return { version, 1, others, behind } end
return { changed, 0, others, behind }
