-- The operations that never deny. Each is given the position after its operation's word, and returns that
-- of the next request. Each answers with a BALANCE for each item, after any number that its comment names.
local MAX_USED = 1e14
-- This is twice as long as a settlement is tried for.
local MARKER_LIFETIME = 1200e6

-- The number of the last settlement that this batch has applied under each marker, by its key's index.
local markers = {}

function rest.finish()
  for index, number in pairs(markers) do
    values[index], lifetimes[index] = string.format('%.0f ', number), MARKER_LIFETIME - skew
  end
end

if not is_settling then return rest end

local function say(number)
  answered = answered + 1
  answers[answered] = number
end

-- Makes an operation whose words are a count of items, and then those of each as in a check.
local function for_each_item(run)
  return function(position)
    local last = position + 2 * words[position]
    for item = position + 1, last, 2 do run(words[item], charges[words[item + 1]]) end
    return last + 1
  end
end

-- Until a check brings new numbers a counter goes by its old ones, and so does this wait.
rest[PEEK] = for_each_item(function(index, charge)
  local value, used = charge.apply(values[index], charge, 0)
  if room(value, charge, used, 1) == 1 then return answer(value, charge, used, 0) end
  charge.keeps_numbers = true
  local as_it_is, used_as_it_is = charge.apply(values[index], charge, 0)
  charge.keeps_numbers = false
  local excess = max(used, used_as_it_is) + charge.cost - charge.capacity
  answer(value, charge, used, wait_for(as_it_is, charge, min(excess, max(used, used_as_it_is))))
end)

rest[RESET] = for_each_item(function(index, charge)
  answer(false, charge, set(index, false, charge, 0), 0)
end)

rest[IMPOSE] = for_each_item(function(index, charge)
  local used = set(index, charge.algorithm.impose((charge.apply(values[index], charge, 0)), charge), charge, 0)
  answer_with_wait(values[index], charge, used)
end)

-- After the BALANCE comes a number for each member, which is 1 if it has its slot.
rest[RENEW] = for_each_item(function(index, charge)
  local value, flags = charge.algorithm.renew((charge.apply(values[index], charge, 0)), charge)
  local used = set(index, value, charge, 0)
  answer(values[index], charge, used, 0)
  for _, flag in ipairs(flags) do say(flag) end
end)

-- A change's words are the two indexes, an amount that is negative for a refund, its date, and the
-- generation and total of its receipt's stamp. The generation is -1 without one, here and in the answer.
-- `lagging` has the values that this settlement's late charges have left, as they were at the latest one's date.
local function change(position, lagging)
  local index, charge, amount, date, generation, charged = unpack(words, position, position + 5)
  charge = charges[charge]
  local old, used = charge.apply(values[index], charge, 0)
  local value = old
  if amount > 0 then
    date = min(date, now)
    amount = max(min(amount, MAX_USED - used), 1)
    value, lagging[index] = charge.algorithm.backdate(lagging[index] or values[index], charge, amount, date)
  elseif old and (generation < 0 or generation == read(GENERATION, old)) then
    lagging[index] = nil
    value = charge.algorithm.refund(old, charge, -amount, { at = date, is_stamped = generation >= 0, charged = charged })
  end
  used = set(index, value, charge, 0)
  answer(values[index], charge, used, 0)
  answers[answered - 1] = date
  if value == old then answers[answered - 2] = -1 end
end

-- Its words are the index of its marker or 0, its number, that of the settlement that must come before it
-- or 0, a count of changes, and those. Its answer starts with APPLIED, or is only REPEATED or EARLY.
rest[SETTLE] = function(position)
  local marker, number, previous, count = unpack(words, position, position + 3)
  local last = position + 3 + 6 * count
  local applied = markers[marker] or tonumber(string.match(stored[marker] or '', '^%d+')) or 0
  if number <= applied or previous > applied then
    say(number <= applied and REPEATED or EARLY)
    return last + 1
  end
  say(APPLIED)
  local lagging = {}
  for at = position + 4, last, 6 do change(at, lagging) end
  if marker > 0 then markers[marker] = number end
  return last + 1
end

-- This fails unless the server may be written to, and leaves nothing behind. Its word is the index of a
-- key. It answers with WIDE as stored and read back, a byte at a time, which proves the arithmetic.
rest[PROBE] = function(position)
  call('SET', keys[words[position]], '', 'PX', '1')
  call('DEL', keys[words[position]])
  local bytes = pack(TIME_COLUMN, read(TIME_COLUMN, pack(TIME_COLUMN, WIDE)) + 1)
  for at = 1, #bytes do say(string.byte(bytes, at)) end
  return position + 1
end

return rest
