-- Runs the requests in order, each all or nothing. Every key is read once and written at most once,
-- and nothing is written until every request is decided, since Redis cannot roll back.
--
-- A check's words are its operation, how many callers make it, how many items it has, and for each item
-- an index into KEYS and one into the charges. Its answer is how many callers were admitted, and a BALANCE
-- for each item: used; wait; refill; a receipt's generation, time and total. If all the callers of a
-- BRIEF_CHECK are admitted, it has only what is used.
local call, keys = redis.call, KEYS

local charges, algorithms = {}, {}
while cursor <= #ARGV[1] do
  local letter, manner, window, number, capacity, cost, ahead, detail
  letter, manner, window, number, capacity, cost, ahead, detail, cursor = read(CHARGE, ARGV[1], cursor)
  local algorithm = algorithms[letter] or make_algorithm(letter)
  algorithms[letter] = algorithm
  charges[#charges + 1] = {
    algorithm = algorithm, apply = algorithm.apply, keeps_numbers = manner == 1, window = window,
    number = number, capacity = capacity, cost = cost, date = now + ahead, detail = detail,
  }
  if manner == 2 then charges[#charges].is_soft = true end
end
local words = { read('<' .. string.rep('d', #ARGV[2] / 8), ARGV[2]) }

-- MGET gives nothing for a key of another type, and SET replaces it.
local stored = call('MGET', unpack(keys))
-- A key is written only if it is given a lifetime. The tables start with room for a lone call.
local values, lifetimes, before = { unpack(stored) }, { false, false, false, false }, { false, false, false, false }
local answers, answered = { now, 0, 0, 0, 0, 0, 0, 0 }, 1

local last_side = 1 + 3 * words[1]
for side = 2, last_side, 3 do
  local index = words[side + 1]
  values[index] = algorithms[words[side + 2]].join(stored[index], stored[words[side]])
end

local function answer(value, charge, used, wait)
  local refill, generation, at, charged = 0, 0, 0, 0
  if used > 0 then
    refill, generation = charge.algorithm.time_to_free(value, charge, 1), read(GENERATION, value)
    at, charged = charge.algorithm.latest_charge(value)
  end
  answers[answered + 1], answers[answered + 2], answers[answered + 3] = used, wait, refill
  answers[answered + 4], answers[answered + 5], answers[answered + 6] = generation, at, charged or 0
  answered = answered + 6
end

-- Returns the functions for what is rarer than an admitted check, which are made only when needed.
local function make_rest()
  --[[denying.lua]]
  --[[settling.lua]]
end

local position, rest = last_side + 1, nil
-- `read` has put the position that it stopped at after the last word.
while position < #words do
  local operation = words[position]
  if operation <= CHECK then
    local callers, first = words[position + 1], position + 3
    local last, start, all_fit = first + 2 * words[position + 2] - 1, answered + 1, true
    answers[start], answered = callers, start
    -- Most checks fit, so they are charged first, and put right if they do not.
    for item = first, last, 2 do
      local index, charge = words[item], charges[words[item + 1]]
      local value, used = values[index], nil
      answered = answered + 1
      before[answered - start] = value
      values[index], used, lifetimes[index] = charge.apply(value, charge, charge.cost * callers)
      answers[answered] = used
      if used > charge.capacity then all_fit = false end
    end
    if not all_fit then
      answered, rest = start - 1, rest or make_rest()
      rest.deny(first, last, callers, operation == BRIEF_CHECK)
    elseif operation == CHECK then
      local used = { unpack(answers, start + 1, answered) }
      answered = start
      for item = first, last, 2 do answer(values[words[item]], charges[words[item + 1]], used[(item - first) / 2 + 1], 0) end
    end
    position = last + 1
  else
    rest = rest or make_rest()
    position = rest[operation](position + 1)
  end
end
local found = rest and rest.finish()

for side = 2, last_side, 3 do
  local own, index = words[side], words[side + 1]
  if lifetimes[index] then
    values[index], values[own] = algorithms[words[side + 2]].split(values[index])
    lifetimes[own] = lifetimes[index]
    -- The two must expire together, so both are written even if one has not changed.
    if values[own] then stored[index], stored[own] = nil, nil end
  end
end

-- Redis 7.2.0 to 7.2.4 can pass a number to a command in exponent form, so expiries go as text.
local expiries = {}
for index = 1, #keys do
  local lifetime, value = lifetimes[index], values[index]
  if lifetime and value ~= stored[index] then
    local expiry = expiries[lifetime]
    if not expiry and lifetime + now ~= FOREVER then
      -- Redis counts from a moment before TIME was read, so one more millisecond covers the difference.
      expiry = string.format('%.0f', max(ceil((lifetime + skew) / 1000), 0) + 1)
      expiries[lifetime] = expiry
    end
    if not value then
      call('DEL', keys[index])
    elseif expiry then
      call('SET', keys[index], value, 'PX', expiry)
    else
      call('SET', keys[index], value)
    end
  end
end

local reply = pack('<' .. string.rep('d', answered), unpack(answers, 1, answered))
return found and reply .. found or reply
