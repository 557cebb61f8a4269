-- The operations that never deny. Each is given the position after its operation's word, and returns that
-- of the next request. Each answers with a BALANCE for each item, after any number that its comment names.
-- This is twice as long as a settlement is tried for.
local MARKER_LIFETIME = 1200e6

-- What this batch leaves in each marker, by its key's index, and the notes that its guards have found.
local markers, notes = {}, {}

function rest.finish()
  for index, marker in pairs(markers) do values[index], lifetimes[index] = marker, MARKER_LIFETIME - skew end
  return notes[1] and table.concat(notes)
end

if not is_settling then return rest end

local function say(number)
  answered = answered + 1
  answers[answered] = number
end

-- Returns the number in a marker or 0, and the date of the check that has left it, if one has.
local function marked(marker)
  local number, date = string.match(markers[marker] or stored[marker] or '', '^(%d+) ?(%d*)')
  return tonumber(number) or 0, tonumber(date)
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

rest[RESTORE] = for_each_item(function(index, charge)
  local lacking = max(charge.cost - set(index, values[index], charge, 0), 0)
  local used = set(index, values[index], charge, lacking)
  answer(values[index], charge, used, 0)
end)

-- A check of one caller, whose words start with the index of its marker and its number. It is answered as
-- a CHECK. If it is admitted the marker says so, and if it has been recalled it charges nothing.
rest[MARKED_CHECK] = function(position)
  local marker, number, count = unpack(words, position, position + 2)
  local first, last, start = position + 3, position + 2 + 2 * count, answered + 1
  if number <= marked(marker) then
    say(0)
    for _ = 1, count do answer(false, nil, 0, 1) end
    return last + 1
  end
  for at = 1, count do before[at] = values[words[first + 2 * at - 2]] end
  rest.deny(first, last, 1, false)
  if answers[start] == 1 then markers[marker] = string.format('%.0f %.0f', number, now) end
  return last + 1
end

-- Its words are a marked check's first two. It answers with how long ago that was admitted, or else -1.
rest[RECALL] = function(position)
  local marker, number = words[position], words[position + 1]
  local latest, date = marked(marker)
  say(latest == number and date and max(now - date, 0) or -1)
  if latest < number then markers[marker] = string.format('%.0f ', number) end
  return position + 2
end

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
  local applied = marked(marker)
  if number <= applied or previous > applied then
    say(number <= applied and REPEATED or EARLY)
    return last + 1
  end
  say(APPLIED)
  local lagging = {}
  for at = position + 4, last, 6 do change(at, lagging) end
  if marker > 0 then markers[marker] = string.format('%.0f ', number) end
  return last + 1
end

-- Its words are the index of its note's key, that of its first argument, the new note's lifetime, a count of
-- changes, and those. Its answer is as a settlement's, or is only FOUND and the size of the note.
rest[SETTLE_IF] = function(position)
  local note, argument, lifetime, count = unpack(words, position, position + 3)
  local last, current = position + 3 + 6 * count, values[note] or ''
  if current ~= ARGV[argument] then
    notes[#notes + 1] = current
    say(FOUND)
    say(#current)
    return last + 1
  end
  say(APPLIED)
  local lagging = {}
  for at = position + 4, last, 6 do change(at, lagging) end
  values[note], lifetimes[note] = ARGV[argument + 1], lifetime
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
