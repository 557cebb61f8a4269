-- Runs the calls in order, each all or nothing. Every key is read once and written at most once,
-- and nothing is written until every call is decided, since Redis cannot roll back.
local CHECK, PEEK, ADJUST, RENEW, RESET, PROBE = 1, 2, 3, 4, 5, 6
local MAX_USED = 1e14
local call, keys = redis.call, KEYS

local demands, made = {}, {}
while cursor <= #ARGV[1] do
  local kind, window, rate, capacity, cost, member, generation, at, charged
  kind, window, rate, capacity, cost, member, generation, at, charged, cursor = read(DEMAND, ARGV[1], cursor)
  local algorithm = made[kind] or { algorithms[kind](kind) }
  made[kind] = algorithm
  demands[#demands + 1] = {
    step = algorithm[1], time_to_free = algorithm[2], refund = algorithm[3], is_lease = kind == 99,
    window = window, rate = rate, capacity = capacity, cost = cost, member = member,
    generation = generation, at = at, charged = charged,
  }
end
local words = { read('<' .. string.rep('H', #ARGV[2] / 2), ARGV[2]) }

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored = call('MGET', unpack(keys))
-- These start with room for a few lines, which spares a lone call the cost of growing them.
local before, lifetimes, replies = { '', '', '', '' }, { 0, 0, 0, 0 }, { '', '', '', '' }
local values, replied = { unpack(stored) }, 0

-- How many of `callers` fit the line.
local function room(value, d, callers)
  local _, used, _, _, _, _, _, is_free = d.step(value, d, 0)
  if is_free or (d.cost == 0 and used <= d.capacity) then return callers end
  return used < d.capacity and min(floor((d.capacity - used) / d.cost), callers) or 0
end

-- The counter's value once an operation that never denies has been done to it.
local function changed(operation, value, d)
  local used, generation, is_held, _
  value, used, _, _, generation, _, _, is_held = d.step(value, d, 0, true)
  if operation == ADJUST and d.generation < 0 then
    return d.step(value, d, max(min(d.cost, MAX_USED - used), 1), true)
  elseif operation == ADJUST and used > 0 and (generation == d.generation or d.is_lease) then
    return d.refund(value, d)
  elseif operation == RENEW and is_held then
    return d.step(value, d, 1, true)
  end
  return operation == RESET and '' or value
end

local position = 1
-- `read` has put the position that it stopped at after the last word.
while position < #words do
  local operation, callers, lines = words[position], words[position + 1], words[position + 2]
  local all_fit, admitted = operation == CHECK, 0
  position = position + 1

  -- Most checks fit, so they are charged first, and put right below if they do not.
  for line = 1, lines do
    local index, d = words[position + 2 * line], demands[words[position + 2 * line + 1]]
    local value = values[index] or ''
    before[line] = value
    if all_fit then
      local new, used, lifetime, refill, generation, at, charged, is_free = d.step(value, d, d.cost * callers)
      all_fit = used <= d.capacity or is_free
      values[index], lifetimes[index] = new, lifetime
      replies[replied + line] = pack(READING, callers, used, 0, refill, generation, at, charged)
    end
  end

  if operation == CHECK and not all_fit then
    admitted = callers - 1
    for line = 1, lines do
      if admitted > 0 then admitted = room(before[line], demands[words[position + 2 * line + 1]], admitted) end
    end
  end
  for line = 1, all_fit and 0 or lines do
    local index, d = words[position + 2 * line], demands[words[position + 2 * line + 1]]
    local is_asking, wait = operation <= PEEK, 0
    local value = is_asking and before[line] or changed(operation, before[line], d)
    local new, used, lifetime, refill, generation, at, charged, is_free = d.step(value, d, d.cost * admitted, not is_asking)
    local excess = used + d.cost - d.capacity
    if is_asking and excess > 0 and not is_free then wait = max(d.time_to_free(new, d, min(excess, used)), 1) end
    if operation ~= PEEK then values[index], lifetimes[index] = new, lifetime end
    replies[replied + line] = pack(READING, admitted, used, wait, refill, generation, at, charged)
  end

  if operation == PROBE then
    -- Fails unless this server may be written to, and leaves nothing behind.
    call('SET', keys[1], '', 'PX', '1')
    call('DEL', keys[1])
  end
  position, replied = position + 2 + 2 * lines, replied + lines
end

-- Redis 7.2.0 to 7.2.4 can pass a number to a command in exponent form, so expiries go as text.
local expiries = {}
for index = 1, #keys do
  local value = values[index]
  if value == '' then
    if stored[index] then call('DEL', keys[index]) end
  elseif value ~= stored[index] then
    local lifetime = lifetimes[index]
    local expiry = expiries[lifetime]
    if not expiry then
      -- Redis counts from a moment before TIME was read, so one more millisecond covers the difference.
      expiry = string.format('%.0f', max(math.ceil(lifetime / 1000), 0) + 1 + grace)
      expiries[lifetime] = expiry
    end
    call('SET', keys[index], value, 'PX', expiry)
  end
end

return table.concat(replies)
