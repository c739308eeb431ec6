-- Answers a batch of lock requests, in order. ../store.ts says what each one means.
--
-- KEYS[1]   the fencing counter
-- KEYS[2..] for each key of each request: the lock, then its queue
-- ARGV[1]   the start of every wake-up channel's name
-- ARGV[2]   how long a place in a queue lasts, in ms
-- ARGV[3]   what the clock is rounded down to for tokens, in µs
-- ARGV[4..] for each request, one text of seven words:
--           op, number of keys, value, ttl in ms or token, flag (insists, retake or leave), waiter, ticket
--
-- Reply: for each request an integer (yes), text (no), or a list with an error's message.
--
-- There is no #!lua line: with one, a server that is out of memory would refuse releases too.

local call = redis.call
local channels, presence_ms, tick_us = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])

local now_us, counter

local function clock_us()
  if not now_us then
    local time = call('TIME')
    now_us = time[1] * 1000000 + time[2]
  end
  return now_us
end

-- A node that has lost its counter starts from the exact time, which is past every token it knew.
local function read_counter()
  return counter or tonumber(call('GET', KEYS[1])) or clock_us()
end

local function precedes(ticket, id, other_ticket, other_id)
  return ticket < other_ticket or (ticket == other_ticket and id < other_id)
end

-- A queue is a hash from waiter to 'ticket deadline'. Returns its first waiter, and drops the lapsed.
local function head_of(queue)
  local fields = call('HGETALL', queue)
  local head, head_ticket
  for i = 1, #fields, 2 do
    local ticket, deadline_ms = string.match(fields[i + 1], '(%d+) (%d+)')
    ticket = tonumber(ticket)
    if deadline_ms * 1000 <= clock_us() then
      call('HDEL', queue, fields[i])
    elseif not head or precedes(ticket, fields[i], head_ticket, head) then
      head, head_ticket = fields[i], ticket
    end
  end
  return head, head_ticket
end

local function join(queue, id, ticket, lasts_ms)
  call('HSET', queue, id, string.format('%.0f %.0f', ticket, math.floor(clock_us() / 1000) + lasts_ms))
  call('PEXPIRE', queue, presence_ms)
end

local function wake_next(key, queue, id)
  local head = head_of(queue)
  if head and head ~= id and call('EXISTS', key) == 0 then
    -- Waiters also poll, so a user who may not publish still gets locks.
    redis.pcall('PUBLISH', channels .. string.match(head, '[^:]*'), head)
  end
end

-- Each of these works on the locks KEYS[first], KEYS[first + 2] .. KEYS[last].
local ops = {}

function ops.grant(first, last, value, ttl_ms, insists, id, ticket)
  ticket = tonumber(ticket)
  local refusal, blocked, queued = nil, {}, {}
  for i = first, last, 2 do
    local obstacle = call('GET', KEYS[i])
    if not obstacle then
      local head, head_ticket = head_of(KEYS[i + 1])
      queued[i] = head
      if head and head ~= id and (ticket == 0 or precedes(head_ticket, head, ticket, id)) then obstacle = head end
    end
    blocked[i] = obstacle
    refusal = refusal or obstacle
  end

  if refusal then
    for i = first, ticket > 0 and last or 0, 2 do
      if blocked[i] or insists then
        join(KEYS[i + 1], id, ticket, presence_ms)
      elseif call('HDEL', KEYS[i + 1], id) == 1 then
        wake_next(KEYS[i], KEYS[i + 1], id)
      end
    end
    return string.sub(refusal, 1, 64)
  end

  counter = math.max(read_counter() + 1, clock_us() - clock_us() % tick_us)
  for i = first, last, 2 do
    call('SET', KEYS[i], value, 'PX', ttl_ms)
    -- The place is kept, since other nodes may refuse. It must not outlast the lock of a holder that dies.
    if queued[i] and ticket > 0 then join(KEYS[i + 1], id, ticket, math.min(presence_ms, tonumber(ttl_ms))) end
  end
  return counter
end

function ops.confirm(first, last, value, fence)
  counter = math.max(read_counter(), tonumber(fence))
  for i = first, last, 2 do
    if call('GET', KEYS[i]) ~= value then return '' end
  end
  return 1
end

function ops.extend(first, last, value, ttl_ms, retake)
  local vote = 1
  for i = first, last, 2 do
    local holder = call('GET', KEYS[i])
    if holder ~= value then
      if holder or not retake then return '' end
      vote = ''
    end
  end
  -- Never shorter: the holder may be relying on an earlier, longer extension.
  for i = first, last, 2 do
    if call('PTTL', KEYS[i]) < tonumber(ttl_ms) then call('SET', KEYS[i], value, 'PX', ttl_ms) end
  end
  return vote
end

function ops.release(first, last, value, _, leave, id)
  local vote = 1
  for i = first, last, 2 do
    local held = redis.pcall('GET', KEYS[i]) == value
    if held then call('DEL', KEYS[i]) else vote = '' end
    if (held or leave) and call('EXISTS', KEYS[i + 1]) == 1 then
      if leave then call('HDEL', KEYS[i + 1], id) end
      wake_next(KEYS[i], KEYS[i + 1], id)
    end
  end
  return vote
end

local votes, first = {}, 2
for i = 4, #ARGV do
  local op, keys, value, number, flag, id, ticket = string.match(ARGV[i], '(%S+) (%S+) (%S+) (%S+) (%S+) (%S+) (%S+)')
  local last = first + 2 * (keys - 1)
  local ok, vote = pcall(ops[op], first, last, value, number, flag == '1', id, ticket)
  votes[i - 3] = ok and vote or { type(vote) == 'table' and vote.err or tostring(vote) }
  first = last + 2
end
-- If this fails, so does the script, and no token of the batch is used.
if counter then call('SET', KEYS[1], string.format('%.0f', counter)) end
return votes
