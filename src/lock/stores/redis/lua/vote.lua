-- Answers a batch of lock requests, in order. ../../store.ts says what each one means.
--
-- KEYS      the fencing counter; the locks of each request; the queue of each of those locks
-- ARGV[1]   three words: what the clock is rounded down to for tokens, in µs; how long a place in a queue
--           lasts, in ms; the start of every wake-up channel's name
-- ARGV[2..] for each request its value, and then up to six words: op, number of keys, ttl in ms or token,
--           flag (insists, retake or leave), ticket, waiter. Survey and pass have the number of permits for
--           a ttl, and two more words: their first permit, and the one after their last
--
-- Reply: for each request an integer (yes), text (no), or a list with an error's message.
--
-- There is no #!lua line: with one, a server that is out of memory would refuse releases too.

local match, KEYS, ARGV = string.match, KEYS, ARGV
-- The queue of KEYS[i] is KEYS[i + locks].
local locks = (#KEYS - 1) / 2
local time_us, counter, last_command
local tick_us, presence_ms, channels = match(ARGV[1], '(%d+) (%d+) (.*)')
-- Usually nobody waits, and then no queue is read.
local any_queue = redis.call('EXISTS', unpack(KEYS, locks + 2)) > 0
-- Each works on the locks KEYS[first] to KEYS[last].
local ops = {}

-- A request's failure is part of the reply, where Redis 7.0 would not say which command was denied.
local function call(command, ...)
  last_command = command
  return redis.call(command, ...)
end

local function clock_us()
  last_command = 'TIME'
  time_us = time_us or now_us()
  return time_us
end

-- A node that has lost its counter starts from the exact time, which is past every token it knew.
local function next_token()
  if counter then return counter + 1 end
  local now = clock_us()
  return math.max((tonumber(call('GET', KEYS[1])) or now) + 1, now - now % tick_us)
end

local function precedes(ticket, id, other_ticket, other_id)
  return ticket < other_ticket or (ticket == other_ticket and id < other_id)
end

-- A queue is a hash from waiter to 'ticket deadline'. Returns its first waiter, and drops the lapsed.
local function head_of(i)
  if not any_queue then return end
  local fields = call('HGETALL', KEYS[i + locks])
  local head, head_ticket
  for f = 1, #fields, 2 do
    local ticket, deadline_ms = match(fields[f + 1], '(%d+) (%d+)')
    ticket = tonumber(ticket)
    if deadline_ms * 1000 <= clock_us() then
      call('HDEL', KEYS[i + locks], fields[f])
    elseif not head or precedes(ticket, fields[f], head_ticket, head) then
      head, head_ticket = fields[f], ticket
    end
  end
  return head, head_ticket
end

local function join(i, id, ticket, lasts_ms)
  any_queue = true
  -- First, so that no queue is left without an expiry for want of the right.
  call('PEXPIRE', KEYS[i + locks], presence_ms)
  call('HSET', KEYS[i + locks], id, string.format('%s %.0f', ticket, math.floor(clock_us() / 1000) + lasts_ms))
  call('PEXPIRE', KEYS[i + locks], presence_ms)
end

-- Waiters also poll, so a user who may not publish still gets locks.
local function publish(id, message)
  redis.pcall('PUBLISH', channels .. match(id, '[^:]*'), message)
end

local function wake_next(i, id)
  local head = head_of(i)
  if head and head ~= id and call('EXISTS', KEYS[i]) == 0 then publish(head, head) end
end

local function step_aside(i, id, leave)
  if leave then call('HDEL', KEYS[i + locks], id) end
  wake_next(i, id)
end

function ops.grant(first, last, value, ttl_ms, insists, ticket, id)
  local queues = ticket ~= '0'
  local refusal, blocked, queued = nil, queues and {}, queues and {}
  for i = first, last do
    local obstacle = call('GET', KEYS[i])
    if not obstacle and any_queue then
      local head, head_ticket = head_of(i)
      obstacle = head and head ~= id and (not queues or precedes(head_ticket, head, tonumber(ticket), id)) and head
      if queues then queued[i] = head == id end
    end
    if queues then blocked[i] = obstacle end
    refusal = refusal or obstacle
  end

  if refusal then
    for i = first, queues and last or 0 do
      if blocked[i] or insists then
        join(i, id, ticket, presence_ms)
      elseif call('HDEL', KEYS[i + locks], id) == 1 then
        wake_next(i, id)
      end
    end
    return string.sub(refusal, 1, 64)
  end

  local token = next_token()
  for i = first, last do
    -- The place is kept, since other nodes may refuse. It must not outlast the lock of a holder that dies.
    if queues and queued[i] and tonumber(ttl_ms) < tonumber(presence_ms) then join(i, id, ticket, ttl_ms) end
  end
  for i = first, last do call('SET', KEYS[i], value, 'PX', ttl_ms) end
  counter = token
  return token
end

function ops.release(first, last, value, _, leave, _, id)
  local vote = 1
  for i = first, last do
    last_command = 'GET'
    local held = peek('GET', KEYS[i]) == value
    if held then call('DEL', KEYS[i]) else vote = '' end
    -- Places lapse and waiters poll, so a failure in the queue must not keep the other keys locked.
    if any_queue and (held or leave) then pcall(step_aside, i, id, leave) end
  end
  return vote
end

-- Lua makes each function anew on every run, so these are made only for a call that needs one.
local function rarer_op(name)
  function ops.confirm(first, last, value, fence)
    counter = math.max(next_token() - 1, fence)
    for i = first, last do
      if call('GET', KEYS[i]) ~= value then return '' end
    end
    return 1
  end

  function ops.extend(first, last, value, ttl_ms, retake)
    local vote = 1
    for i = first, last do
      local holder = call('GET', KEYS[i])
      if holder ~= value then
        if holder or not retake then return '' end
        vote = ''
      end
    end
    -- Never shorter: the holder may be relying on an earlier, longer extension.
    -- A server that is out of memory refuses SET, but not PEXPIRE.
    for i = first, last do
      if call('PTTL', KEYS[i]) < tonumber(ttl_ms) and call('PEXPIRE', KEYS[i], ttl_ms) == 0 then
        call('SET', KEYS[i], value, 'PX', ttl_ms)
      end
    end
    return vote
  end

  -- KEYS[queue] is the part `permits`, and KEYS[plain] permit 0. The other permits are in their slot, and are not
  -- declared, since few requests read them. Returns whether one is free, and its holder.
  local function look_at(permit, queue, plain)
    local holder = call('GET', permit == 0 and KEYS[plain] or string.sub(KEYS[queue], 1, -#'permits' - 1) .. permit)
    return not holder and not (permit == 0 and head_of(plain)), holder
  end

  function ops.survey(queue, plain, _, permits, _, ticket, rest)
    local id, from, to = match(rest, '(.*) (%d+) (%d+)')
    local head, head_ticket = head_of(queue)
    local behind = head and head ~= id and (ticket == '0' or precedes(head_ticket, head, tonumber(ticket), id))
    local named, mark, flags, any_free = call('GET', KEYS[plain]), '/' .. permits, {}, false
    for permit = tonumber(from), behind and -1 or to - 1 do
      local free, holder = look_at(permit, queue, plain)
      if holder and (not named or string.sub(holder, -#mark) ~= mark) then named = holder end
      flags[#flags + 1] = free and '1' or '0'
      any_free = any_free or free
    end
    if ticket ~= '0' and not any_free then join(queue, id, ticket, presence_ms) end
    return table.concat(flags) .. ' ' .. string.sub(named or '', 1, 64)
  end

  function ops.pass(queue, plain, _, _, _, ticket, rest)
    local id, from, to = match(rest, '(.*) (%d+) (%d+)')
    if ticket ~= '0' then
      join(queue, id, ticket, presence_ms)
    elseif id ~= '' then
      call('HDEL', KEYS[queue + locks], id)
    end
    local head, free = head_of(queue), {}
    for permit = tonumber(from), head and to - 1 or -1 do
      if look_at(permit, queue, plain) then free[#free + 1] = permit end
      if #free == 2 then break end
    end
    if #free > 0 then publish(head, #free == 1 and head .. ' ' .. free[1] or head) end
    return 1
  end

  function ops.remember(i, _, _, ttl_ms)
    call('SET', KEYS[i], '1', 'PX', ttl_ms)
    return 1
  end

  function ops.recall(i)
    return call('GET', KEYS[i]) and 1 or ''
  end

  return ops[name]
end

local votes, first = {}, 2
for a = 2, #ARGV, 2 do
  local op, keys, number, flag, ticket, id = match(ARGV[a + 1], '(%a+) (%d+) (%d+) ?(%d?) ?(%d*) ?(.*)')
  local ok, vote = pcall(ops[op] or rarer_op(op), first, first + keys - 1, ARGV[a], number, flag == '1', ticket, id)
  if not ok then
    vote = { type(vote) == 'table' and vote.err or tostring(vote) }
    -- The connection has to hear this one, to go and find the new primary.
    if string.find(vote[1], 'READONLY') then return redis.error_reply('READONLY it is a replica') end
    if string.find(vote[1], "can't run this command") then vote = { 'NOPERM this user may not run ' .. last_command } end
  end
  votes[a / 2] = vote
  first = first + keys
end
-- If this fails, so does the script, and no token of the batch is used.
if counter then call('SET', KEYS[1], digits(counter)) end
return votes
