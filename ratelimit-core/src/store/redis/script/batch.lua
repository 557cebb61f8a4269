-- Runs the requests in order, each all or nothing. Every key is read once and written at most once,
-- and nothing is written until every request is decided, since Redis cannot roll back.
local MAX_USED = 1e14
-- This is twice as long as a settlement is tried for.
local MARKER_LIFETIME_MS = '1200000'
local call, keys = redis.call, KEYS

local charges, algorithms = {}, {}
while cursor <= #ARGV[1] do
  local letter, window, number, capacity, cost, generation, at, charged, detail
  letter, window, number, capacity, cost, generation, at, charged, detail, cursor = read(CHARGE, ARGV[1], cursor)
  algorithms[letter] = algorithms[letter] or make_algorithm[letter]()
  charges[#charges + 1] = {
    letter = letter, algorithm = algorithms[letter], has_side_key = has_side_key[letter], window = window,
    number = number, capacity = capacity, cost = cost, detail = detail,
    receipt_generation = generation, receipt_at = at, receipt_charged = charged,
  }
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored = call('MGET', unpack(keys))
-- By the index of their key: the counters that are loaded, and a charge of each that is to be written.
local counters, to_write = {}, {}

local function load(index, charge)
  local value = stored[index]
  local counter = value and charge.algorithm.load(value, charge.window, stored[index + 1]) or { generation = 0, used = 0, at = 0 }
  counters[index] = counter
  return counter
end

local function is_empty(counter)
  return counter.used == 0 and not counter.remembers
end

local function set_numbers(counter, charge)
  if is_empty(counter) then return end
  if charge.algorithm.set_numbers then charge.algorithm.set_numbers(counter, charge) end
  counter.capacity = charge.capacity
end

local function holds(counter, charge)
  return counter.used > 0 and charge.algorithm.holds and charge.algorithm.holds(counter, charge.detail)
end

-- Returns how many of `callers` fit the counter, if each makes this charge.
local function room(counter, charge, callers)
  local free = charge.capacity - counter.used
  if charge.cost * callers <= free or holds(counter, charge) then return callers end
  return free > 0 and floor(free / charge.cost) or 0
end

local function wait(counter, charge)
  if room(counter, charge, 1) == 1 then return 0 end
  local excess = min(counter.used + charge.cost - charge.capacity, counter.used)
  local time = charge.algorithm.time_to_free(counter, excess)
  -- A client whose clock is ahead has dated the counter, which must not make a wait outlast the window.
  if counter.at > now then time = min(time, max(counter.window, time - (counter.at - now))) end
  return max(time, 1)
end

local function start(counter, charge)
  counter.window, counter.generation, counter.capacity = charge.window, new_generation(), charge.capacity
  charge.algorithm.start(counter, charge)
end

local answers, answered = {}, 0

local function answer(counter, charge, admitted, wait)
  local used = counter.used
  local refill = used > 0 and charge.algorithm.time_to_free(counter, 1) or 0
  answered = answered + 1
  answers[answered] = pack(BALANCE, admitted, used, wait, refill,
    counter.generation, counter.at, counter.charged or 0)
end

local words = { read('<' .. string.rep('H', #ARGV[2] / 2), ARGV[2]) }

local function impose(counter, charge)
  if is_empty(counter) then start(counter, charge) end
  charge.algorithm.impose(counter, charge.detail)
end

-- Starts the bans among the items, by the limits that have no room for the caller after `admitted`.
local function start_bans(first, last, admitted)
  for cause = first, last, 2 do
    if room(counters[words[cause]], charges[words[cause + 1]], admitted + 1) <= admitted then
      for item = first, last, 2 do
        local charge = charges[words[item + 1]]
        if charge.letter == BAN and charge.algorithm.is_started_by(charge.detail, (cause - first) / 2) then
          impose(counters[words[item]], charge)
        end
      end
    end
  end
end

-- The items are the pairs of words from `first` to `last`. As many callers are admitted as fit all.
local function check(first, last, callers)
  local admitted = callers
  for item = first, last, 2 do
    local index, charge = words[item], charges[words[item + 1]]
    local counter, algorithm = counters[index] or load(index, charge), charge.algorithm
    to_write[index] = charge
    local capacity = charge.capacity
    if counter.capacity ~= capacity or algorithm.set_numbers then set_numbers(counter, charge) end
    if counter.used + charge.cost * admitted > capacity then admitted = room(counter, charge, admitted) end
  end
  if admitted < callers and algorithms[BAN] then start_bans(first, last, admitted) end
  for item = first, last, 2 do
    local counter, charge = counters[words[item]], charges[words[item + 1]]
    local cost = charge.cost * admitted
    if cost > 0 then
      if counter.used == 0 and is_empty(counter) then start(counter, charge) end
      charge.algorithm.charge(counter, cost, charge.detail)
    end
    answer(counter, charge, admitted, admitted < callers and wait(counter, charge) or 0)
  end
end

local function peek(counter, charge)
  local copy = {}
  for name, value in pairs(counter) do copy[name] = value end
  set_numbers(copy, charge)
  answer(copy, charge, 0, wait(copy, charge))
end

-- A counter in use keeps its numbers, which may be newer than those of the call being adjusted.
local function adjust(counter, charge)
  if charge.receipt_generation < 0 then
    if is_empty(counter) then start(counter, charge) end
    charge.algorithm.charge(counter, max(min(charge.cost, MAX_USED - counter.used), 1), charge.detail)
  -- A slot is known by its member alone, so releasing one needs no receipt.
  elseif not is_empty(counter) and (counter.generation == charge.receipt_generation or charge.letter == CONCURRENT) then
    charge.algorithm.refund(counter, charge)
  end
end

-- Runs an operation that never denies, and so takes each item by itself.
local function run(operation, index, charge)
  local counter = counters[index] or load(index, charge)
  if operation == PEEK then return peek(counter, charge) end
  if operation == ADJUST then
    adjust(counter, charge)
  elseif operation == IMPOSE then
    impose(counter, charge)
  elseif operation == RESET then
    counter.used, counter.debt, counter.remembers = 0, nil, nil
  end
  to_write[index] = charge
  answer(counter, charge, 0, operation == IMPOSE and wait(counter, charge) or 0)
end

local details, detail_at = ARGV[3], 1

local function read_detail(format)
  local value
  value, detail_at = read(format, details, detail_at)
  return value
end

-- What to write to each marker, by the index of its key.
local markers = {}

-- Applies the next settlement, unless its marker says that was done. It then repeats the answers.
local function settle(first, last)
  local index, number
  index, number, detail_at = read(MARKER, details, detail_at)
  local applied, repeated = string.match(stored[index] or '', '^(%d+) ?(.*)$')
  applied = tonumber(applied or 0)
  if number == applied and #repeated == struct.size(BALANCE) * (last + 1 - first) / 2 then
    answered = answered + 1
    answers[answered] = repeated
    return
  end
  local operation, before = number > applied and ADJUST or PEEK, answered
  for item = first, last, 2 do run(operation, words[item], charges[words[item + 1]]) end
  if operation == ADJUST then
    markers[index] = string.format('%.0f ', number) .. table.concat(answers, '', before + 1, answered)
  end
end

local function renew(index, charge)
  local counter, members = counters[index] or load(index, charge), {}
  for at = 1, read_detail('<H') do members[at] = read_detail('c16') end
  if is_empty(counter) then start(counter, charge) end
  local held = charge.algorithm.renew(counter, members, charge.capacity)
  to_write[index] = charge
  answer(counter, charge, 0, 0)
  answers[answered] = answers[answered] .. held
end

local position = 1
-- `read` has put the position that it stopped at after the last word.
while position < #words do
  local operation, callers, items = words[position], words[position + 1], words[position + 2]
  local first, last = position + 3, position + 2 + 2 * items
  if operation == CHECK then
    check(first, last, callers)
  elseif operation == PROBE then
    -- This fails unless the server may be written to, and leaves nothing behind.
    local key = keys[read_detail('<H')]
    call('SET', key, '', 'PX', '1')
    call('DEL', key)
  elseif operation == RENEW then
    renew(words[first], charges[words[last]])
  elseif operation == SETTLE then
    settle(first, last)
  else
    for item = first, last, 2 do run(operation, words[item], charges[words[item + 1]]) end
  end
  position = last + 1
end

-- Redis 7.2.0 to 7.2.4 can pass a number to a command in exponent form, so expiries go as text.
local expiries = {}
local function expiry(lifetime)
  -- Redis counts from a moment before TIME was read, so one more millisecond covers the difference.
  expiries[lifetime] = string.format('%.0f', max(ceil((lifetime + skew) / 1000), 0) + 1)
  return expiries[lifetime]
end

for index = 1, #keys do
  local charge = to_write[index]
  if charge then
    local counter, value, lifetime, side = counters[index], false, 0, false
    if counter.used > 0 or counter.remembers then value, lifetime, side = charge.algorithm.dump(counter) end
    local has_changed = value ~= stored[index]
    if value and (has_changed or side) then
      call('SET', keys[index], value, 'PX', expiries[lifetime] or expiry(lifetime))
      if side then call('SET', keys[index + 1], side, 'PX', expiries[lifetime]) end
    elseif has_changed then
      call('DEL', keys[index])
    end
    if charge.has_side_key and not side and stored[index + 1] then call('DEL', keys[index + 1]) end
  end
end
for index, value in pairs(markers) do
  call('SET', keys[index], value, 'PX', MARKER_LIFETIME_MS)
end

return table.concat(answers)
