-- Applies a batch of steps to the windows and buckets of ids, once however often it is sent.
-- shared/ledger.ts is the same logic, with the reasons. Numbers travel and are stored as little-endian doubles.
--
-- KEYS   the receipt, then for each step the id's key and its spare key
-- ARGV   1: the batch's serial number and a random fraction; then for each step kind, limit, units, the rule's shape,
--           perMs and burst, the length of a new window, the span (from, to) of its calendar window, and 1 if that
--           is anchored. A LEASE also has oldName, newName, keep and giveBack; a RETURN its ticket, and kept.
-- Reply  the serial number and the time, then for each step ok, granted, free, leased, the window's end, and the
--        ticket's window and mark. ok is -1, and the step is not applied, if the time is outside the span.
--        Nil if a later batch has used the receipt, which is after the sender has given this one up.
--
-- Rules of different shapes must not share an account. The first to come has the id's key, which is the one that
-- release 1.1 uses, and labels it with its shape. Any other has a spare key of its own. docs/formats.md has the layout.
--
-- The only write is SET, and all come last, so whatever refuses one refuses the first.
local TAKE, GET, REFUND, RESET, LEASE, CHARGE, RETURN = 0, 1, 2, 3, 4, 5, 6
local LEASED_SHARE, LEAST_LEASE, LEASE_RECORD_MS, ROUNDING, RECEIPT_MS = 8, 4, 5000, 1e-6, '60000'
local pack, read, floor, min, max, INFINITY = struct.pack, struct.unpack, math.floor, math.min, math.max, math.huge

local input = ARGV[1]
local serial, random, position = read('<dd', input)
local stored = redis.call('MGET', unpack(KEYS))
if stored[1] and #stored[1] >= 8 then
  local last = read('<d', stored[1])
  if last >= serial then return last == serial and stored[1] end
end
local now = now_us() / 1000
local NO_LEASES = {}

local function expiry(account)
  if account.rate == 0 then return account.time end
  return account.time + math.ceil(account.used / account.rate) + (account.leased > 0 and LEASE_RECORD_MS or 0)
end

local function is_live(account)
  return account and account.used >= 0 and expiry(account) > now
end

local function remove(account, units)
  local used = max(account.leased, account.used - units)
  if account.rate > 0 then account.mark = account.mark + (account.used - used) end
  account.used = used
end

local function drain(account, till)
  if account.rate == 0 or till <= account.time then return end
  remove(account, (till - account.time) * account.rate)
  account.time = till
end

-- The account as it is by now. False for a value that is none.
local function decode(value)
  if not value or #value == 0 or #value % 24 ~= 0 then return false end
  local used, time, rate = read('<ddd', value)
  local account = { used = used, time = time, rate = rate, leased = 0, leases = NO_LEASES, name = 0, shape = false, mark = 0 }
  for at = 25, #value, 24 do
    local name, units, expiresAt = read('<ddd', value, at)
    if expiresAt < 0 then
      account.name, account.shape, account.mark = name, units, -1 - expiresAt
    else
      if account.leased == 0 then account.leases = {} end
      table.insert(account.leases, { name, units, expiresAt })
      account.leased = account.leased + units
    end
  end
  local leases = account.leases
  while leases[1] and leases[1][3] <= now do
    drain(account, leases[1][3])
    account.leased = account.leased - table.remove(leases, 1)[2]
  end
  drain(account, now)
  return account
end

-- Release 1.1 takes the label for a lease that has long expired, and drops it when it writes.
local function encode(account)
  local value = pack('<dddddd', account.used, account.time, account.rate, account.name, account.shape, -1 - account.mark)
  for index = 1, #account.leases do value = value .. pack('<ddd', unpack(account.leases[index])) end
  return value
end

local function end_lease(account, name, giveBack)
  for index, lease in ipairs(account.leases) do
    if lease[1] == name then
      table.remove(account.leases, index)
      account.used, account.leased = account.used - giveBack, account.leased - lease[2]
      return true
    end
  end
  return false
end

local function begin_lease(account, name, kept, wanted, capacity)
  local pool = (capacity - account.used + account.leased + kept) / LEASED_SHARE
  local size = floor(min(wanted, pool / max(2, #account.leases + 1), pool - account.leased))
  local units = size < LEAST_LEASE and kept or max(size, kept)
  if units > 0 then
    account.leases = { unpack(account.leases) }
    table.insert(account.leases, { name, units, now + LEASE_RECORD_MS })
  end
  account.used, account.leased = account.used + units - kept, account.leased + units
  return units - kept
end

-- Whether an account without a label can have been written under this rule. A shorter window than `perMs` would pass
-- for one that is nearly over, again and again. So it must also have opened after the last one that the rule used.
-- The spare key remembers that one: as itself, or as a note whose `used` is -1 and whose mark is when it was seen.
local function fits(account, last, perMs, burst, to)
  if burst > 0 then return account.used <= burst + ROUNDING end
  if perMs == 0 then return account.time == to end
  if account.time > now + perMs then return false end
  return not last or account.time == last.time or account.time - perMs >= (last.used < 0 and last.mark or last.time)
end

-- By key: each account that a step has looked at, or false; and for those to write, how long the key outlasts it.
local accounts, changed = {}, {}

local function load(index)
  local key = KEYS[index]
  if accounts[key] == nil then accounts[key] = decode(stored[index]) end
  return accounts[key]
end

local reply = { pack('<dd', serial, now) }
for index = 2, #KEYS, 2 do
  local kind, limit, units, shape, perMs, burst, length, from, to, anchored, name, second, third, fourth
  kind, limit, units, shape, perMs, burst, length, from, to, anchored, position = read('<dddddddddd', input, position)
  if kind == LEASE or kind == RETURN then name, second, third, fourth, position = read('<dddd', input, position) end
  local outside = perMs == 0 and (now < from or now >= to)
  local key, spareKey, first, spare = KEYS[index], KEYS[index + 1], load(index), load(index + 1)

  if kind == RESET and units == 0 and not outside then
    if first and (first.shape or shape) == shape then first, accounts[key], changed[key] = false, false, 0 end
    if spare then spare, accounts[spareKey], changed[spareKey] = false, false, 0 end
  end
  local known, adopted
  if is_live(spare) then
    key, known = spareKey, spare
  elseif is_live(first) then
    adopted = not first.shape and fits(first, spare, perMs, burst, to)
    if adopted or first.shape == shape then known = first else key = spareKey end
    -- A window keeps the name 0, so that its tickets hold however often the label is dropped.
    if adopted then first.name, first.mark = burst > 0 and index + random or 0, burst > 0 and 0 or floor(now) end
  end
  anchored = anchored == 1 and kind ~= CHARGE
  if known and anchored and known.mark < from then known = nil end
  local account = known or {
    used = 0, time = burst > 0 and now or perMs > 0 and floor(now) + length or to, rate = 0,
    leased = 0, leases = NO_LEASES, name = index + random, shape = shape, mark = burst > 0 and 0 or now,
  }
  local unlimited = burst > 0 and limit == INFINITY
  local capacity = burst > 0 and limit > 0 and not unlimited and burst or limit
  local rate = burst > 0 and limit > 0 and (unlimited and burst or limit) / perMs or account.rate
  local moves = rate ~= account.rate or (anchored and to ~= account.time)
  local ok, granted, spent, writes = 1, 0, 0, false

  if outside then
    ok = -1
  elseif kind == TAKE or kind == GET or kind == CHARGE then
    if kind ~= CHARGE and units > floor(capacity - account.used + ROUNDING) then ok = 0 end
    if kind ~= GET then
      spent, writes = ok * units, ok == 1 or (known and moves)
      account.used = account.used + spent
      if kind == TAKE or not known then account.rate = rate end
      if anchored then account.time = to end
    end
  elseif kind == LEASE then
    ok = end_lease(account, name, fourth) and 1 or 0
    if known then granted = begin_lease(account, second, ok * third, moves and 0 or units, capacity) end
    writes = ok == 1 or granted > 0
  elseif known then
    writes = true
    if kind == REFUND then
      remove(account, units)
    elseif kind == RESET then
      account.time = floor(now) + units
    elseif account.name == 0 and second == account.time or account.name ~= 0 and name == account.name then
      local refilled = (now - third) * account.rate
      local drained = refilled < 1 and 0 or max(0, min(refilled, account.mark - second) - fourth)
      remove(account, max(0, units - drained))
    else
      writes = false
    end
  end
  if unlimited and (spent > 0 or (kind == LEASE and ok == 1)) then
    remove(account, max(0, account.used - account.leased - burst))
  end

  if writes then
    local remembered = burst == 0 and perMs or 0
    account.shape, accounts[key], changed[key] = shape, account, key == spareKey and remembered or 0
    if adopted and remembered > 0 then
      local note = { used = -1, time = account.time, rate = 0, leases = NO_LEASES, name = 0, shape = shape, mark = floor(now) }
      accounts[spareKey], changed[spareKey] = note, remembered
    end
  end
  local mark = burst > 0 and account.mark + account.used - account.leased - spent or account.time
  local endsAt = anchored and to or account.time
  reply[#reply + 1] = pack('<ddddddd', ok, granted, capacity - account.used, account.leased, endsAt, account.name, mark)
end

reply = table.concat(reply)
if next(changed) then redis.call('SET', KEYS[1], reply, 'PX', RECEIPT_MS) end
-- Most new windows of a batch end together, and spelling a number is slow.
local lastExpiry, spelled
for key, outlastMs in pairs(changed) do
  local account = accounts[key]
  local expiresAt = min(math.ceil(account and expiry(account) + outlastMs or now), 2 ^ 53)
  if expiresAt ~= lastExpiry then lastExpiry, spelled = expiresAt, digits(expiresAt) end
  redis.call('SET', key, account and encode(account) or '', 'PXAT', spelled)
end
return reply
