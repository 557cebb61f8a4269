-- A budget for each period of a calendar. The one record holds the end of the latest period that was
-- charged. `calendar.rs` says why that is remembered after it has passed.
--
-- A charge's detail holds its calendar's turns as doubles, from before now to two turns after.
local DAY = 86400e6
local EXTRA = DAY / 8

-- Returns the start of the period that now is in, its end, and the turn after that.
local function turns(charge)
  local offset, start, ends_at, following = 1
  repeat
    start, ends_at, following = read('<ddd', charge.detail, offset)
    offset = offset + 8
  until ends_at > now
  return start, ends_at, following
end

local function apply(value, charge, cost)
  local longest, letter, generation, capacity, used, ends_at = charge.window + EXTRA
  if value and #value == HEADER_SIZE + RECORD_SIZE then letter, generation, capacity, used, ends_at = read(FIRST, value) end
  if letter ~= LETTER or now >= ends_at + longest or ends_at > now + 2 * longest + DAY then
    if cost == 0 then return false, 0, 0 end
    capacity, ends_at = charge.capacity, 0
  end
  if not charge.keeps_numbers then capacity = charge.capacity end
  if now >= ends_at then
    used = 0
    if cost > 0 then
      local start, turn, following = turns(charge)
      ends_at, generation = start + charge.window / 8 < ends_at and following or turn, new_generation()
    end
  end
  return pack(FIRST, LETTER, generation, capacity, used + cost, ends_at), used + cost, ends_at + longest - now
end

local calendar = { apply = apply }

function calendar.latest_charge()
  return now
end

function calendar.time_to_free(value)
  return read(TIME_COLUMN, value, HEADER_SIZE + 1) - now
end

if not is_settling then return calendar end

-- Returns whether `date` is in the period in use, which may have begun under another zone or anchor.
local function covers(value, charge, date)
  local start, turn = turns(charge)
  local ends_at = value and read(TIME_COLUMN, value, HEADER_SIZE + 1) or 0
  return date >= start or ends_at > now and ends_at ~= turn and date + charge.window > ends_at
end

function calendar.backdate(value, charge, amount, date)
  value = apply(value, charge, 0)
  return covers(value, charge, date) and apply(value, charge, amount) or value
end

-- The stamps of an earlier period have another generation.
function calendar.refund(value, charge, amount, receipt)
  if not receipt.is_stamped and not covers(value, charge, receipt.at) then return value end
  local _, generation, capacity, used, ends_at = read(FIRST, value)
  return pack(FIRST, LETTER, generation, capacity, max(used - amount, 0), ends_at)
end

return calendar
