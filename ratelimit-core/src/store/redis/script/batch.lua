-- Runs the calls in order, each all or nothing. Every key is read once and written at most once,
-- and nothing is written until every call is decided, since Redis cannot roll back.
local CHECK, PEEK, ADJUST, RENEW, RESET, PROBE = 1, 2, 3, 4, 5, 6

-- MGET gives nothing for a key of another type, and SET replaces it.
local values = redis.call('MGET', unpack(KEYS))
local counters, replies, replied = {}, {}, 0

local function open(index, kind, window, rate, capacity)
  local algorithm, value = algorithms[kind], values[index]
  local c = {
    algorithm = algorithm, kind = kind, window = window, rate = rate, capacity = capacity,
    used = 0, generation = 0, at = 0, count = 0, oldest = 0, older = '', credit = 0, charged = 0,
    is_changed = false,
  }
  if value then
    local stored_kind
    if #value > HEADER_SIZE then stored_kind, c.generation, c.capacity, c.used = read(HEADER, value) end
    if stored_kind ~= kind or not algorithm.load(c, value) then
      values[index] = false
      return open(index, kind, window, rate, capacity)
    end
  end
  counters[index] = c
  return c
end

-- Takes on a call's numbers. What was used stays used, up to a bucket's lowered burst.
local function apply(c, rate, capacity)
  if c.kind == 98 and capacity < c.capacity and c.used > capacity then c.used, c.credit = capacity, 0 end
  if c.used > 0 and (capacity ~= c.capacity or c.kind == 98) then c.is_changed = true end
  c.rate, c.capacity = rate, capacity
end

local function charge(c, cost, member)
  if c.used == 0 then
    generation = (generation + 1) % 16777216
    c.generation = generation
  elseif c.used + cost > MAX_USED then
    cost = math.max(MAX_USED - c.used, 1)
  end
  c.algorithm.charge(c, cost, member)
  c.is_changed = true
end

local function copy(c)
  local other = {}
  for field, value in pairs(c) do other[field] = value end
  return other
end

local request = ARGV[1]
-- The current call's lines.
local line_counter, line_cost, line_member, line_wait = {}, {}, {}, {}

while cursor <= #request do
  local operation, lines
  operation, lines, cursor = read(CALL, request, cursor)
  local all_fit = operation == CHECK

  if operation == PROBE then
    -- Fails unless this server may be written to, and leaves nothing behind.
    redis.call('SET', KEYS[1], '', 'PX', '1')
    redis.call('DEL', KEYS[1])
  end

  for line = 1, lines do
    local index, kind, window, rate, capacity, cost, member
    index, kind, window, rate, capacity, cost, cursor = read(LINE, request, cursor)
    local c, wait = counters[index] or open(index, kind, window, rate, capacity), 0
    local algorithm = c.algorithm
    if algorithm.find then member, cursor = read(MEMBER, request, cursor) end

    if operation <= PEEK then
      if operation == PEEK then c = copy(c) end
      if capacity ~= c.capacity or rate ~= c.rate then apply(c, rate, capacity) end
      local excess = c.used + cost - capacity
      if excess > 0 and not (member and algorithm.find(c, member)) then
        wait, all_fit = algorithm.time_to_free(c, excess), false
      end
    elseif operation == ADJUST then
      local stamp, at, charged
      stamp, at, charged, cursor = read(STAMP, request, cursor)
      if stamp < 0 then
        -- A counter in use keeps its numbers, which may be newer than this call's.
        if c.used == 0 then apply(c, rate, capacity) end
        charge(c, cost, member)
      elseif c.used > 0 and (stamp == c.generation or algorithm.is_lease) then
        algorithm.refund(c, cost, member, at, charged, rate)
        c.is_changed = true
      end
    elseif operation == RENEW then
      if algorithm.find(c, member) then charge(c, 1, member) end
    elseif operation == RESET then
      c.used, c.older, c.is_changed = 0, '', true
    end
    line_counter[line], line_cost[line], line_member[line], line_wait[line] = c, cost, member, wait
  end

  for line = 1, lines do
    local c, cost = line_counter[line], line_cost[line]
    if all_fit and cost > 0 then charge(c, cost, line_member[line]) end
    local used = c.used
    local refill = used > 0 and c.algorithm.time_to_free(c, 1) or 0
    replied = replied + 1
    replies[replied] = pack(READING, used, line_wait[line], refill, c.generation, c.at, c.charged)
  end
end

-- Redis 7.2.0 to 7.2.4 can pass a number to a command in exponent form, so expiries go as text.
local expiries = {}
for index = 1, #counters do
  local c = counters[index]
  if c.is_changed and c.used == 0 then
    redis.call('DEL', KEYS[index])
  elseif c.is_changed then
    local body, lifetime = c.algorithm.save(c)
    local expiry = expiries[lifetime]
    if not expiry then
      -- Redis counts from a moment before TIME was read, so one more millisecond covers the difference.
      expiry = string.format('%.0f', math.max(math.ceil(lifetime / 1000), 0) + 1 + grace)
      expiries[lifetime] = expiry
    end
    redis.call('SET', KEYS[index], pack(HEADER, c.kind, c.generation, c.capacity, c.used) .. body, 'PX', expiry)
  end
end

return table.concat(replies)
