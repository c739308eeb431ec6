-- The script of release 1.1, which writes format 1. It runs beside the present one in a rolling deploy.
local TAKE, GET, REFUND, RESET, LEASE = 0, 1, 2, 3, 4
local LEASED_SHARE, LEAST_LEASE, LEASE_RECORD_MS, ROUNDING, RECEIPT_MS = 8, 4, 5000, 1e-6, '60000'
local pack, read, floor, min, max = struct.pack, struct.unpack, math.floor, math.min, math.max

local input = ARGV[1]
local serial, position = read('<d', input)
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

local function drain(account, till)
  if account.rate == 0 or till <= account.time then return end
  account.used, account.time = max(account.leased, account.used - (till - account.time) * account.rate), till
end

local function decode(value)
  if not value or #value == 0 or #value % 24 ~= 0 then return nil end
  local used, time, rate = read('<ddd', value)
  local leases = #value > 24 and {} or NO_LEASES
  local account = { used = used, time = time, rate = rate, leased = 0, leases = leases }
  for at = 25, #value, 24 do
    local name, units, expiresAt = read('<ddd', value, at)
    leases[#leases + 1], account.leased = { name, units, expiresAt }, account.leased + units
  end
  while leases[1] and leases[1][3] <= now do
    drain(account, leases[1][3])
    account.leased = account.leased - table.remove(leases, 1)[2]
  end
  drain(account, now)
  return account
end

local function encode(account)
  local value = pack('<ddd', account.used, account.time, account.rate)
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

local changed = {}
local reply = { pack('<dd', serial, now) }
for index = 2, #KEYS do
  local key = KEYS[index]
  local kind, limit, units, perMs, burst, from, to, oldName, newName, keep, giveBack
  kind, limit, units, perMs, burst, from, to, position = read('<ddddddd', input, position)
  if kind == LEASE then oldName, newName, keep, giveBack, position = read('<dddd', input, position) end

  if kind == RESET then changed[key] = false end
  local known = changed[key]
  if known == nil then known = decode(stored[index]) end
  if known and not (expiry(known) > now) then known = nil end
  local time = burst > 0 and now or perMs > 0 and floor(now) + perMs or to
  local account = known or { used = 0, time = time, rate = 0, leased = 0, leases = NO_LEASES }
  local capacity = burst > 0 and limit > 0 and burst or limit
  local ok, granted = 1, 0

  if not known and perMs == 0 and kind ~= RESET and (now < from or now >= to) then
    ok = -1
  elseif kind == TAKE or kind == GET then
    if units > floor(capacity - account.used + ROUNDING) then ok = 0 end
    if kind == TAKE then
      local rate = burst > 0 and limit > 0 and limit / perMs or account.rate
      if ok == 1 or (known and rate ~= account.rate) then changed[key] = account end
      account.used, account.rate = account.used + ok * units, rate
    end
  elseif kind == REFUND and known then
    account.used, changed[key] = max(account.leased, account.used - units), account
  elseif kind == LEASE then
    ok = end_lease(account, oldName, giveBack) and 1 or 0
    local wanted = burst > 0 and account.rate ~= limit / perMs and 0 or units
    if known then granted = begin_lease(account, newName, ok * keep, wanted, capacity) end
    if ok == 1 or granted > 0 then changed[key] = account end
  end
  reply[index] = pack('<ddddd', ok, granted, capacity - account.used, account.leased, account.time)
end

reply = table.concat(reply)
if next(changed) then redis.call('SET', KEYS[1], reply, 'PX', RECEIPT_MS) end
local lastExpiry, spelled
for key, account in pairs(changed) do
  local expiresAt = min(math.ceil(account and expiry(account) or now), 2 ^ 53)
  if expiresAt ~= lastExpiry then lastExpiry, spelled = expiresAt, digits(expiresAt) end
  redis.call('SET', key, account and encode(account) or '', 'PXAT', spelled)
end
return reply
