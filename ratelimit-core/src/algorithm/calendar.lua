-- A budget for each period of a calendar. The one record holds the end of the latest period that was
-- charged. `calendar.rs` says why that is remembered after it has passed.
--
-- A charge's detail holds its calendar's turns as doubles, from before now to two turns after.
local DAY = 86400e6
local EXTRA = DAY / 8

local calendar = {}

function calendar.load(value, window)
  if #value ~= HEADER_SIZE + RECORD_SIZE then return end
  local letter, generation, capacity, used, ends_at = read(FIRST, value)
  local longest = window + EXTRA
  if letter == LETTER and now < ends_at + longest and ends_at <= now + 2 * longest + DAY then
    return {
      window = window, generation = generation, capacity = capacity, used = now < ends_at and used or 0,
      at = now, ends_at = ends_at, remembers = true,
    }
  end
end

function calendar.start(counter)
  counter.at, counter.ends_at, counter.remembers = now, 0, true
end

function calendar.time_to_free(counter)
  return counter.ends_at - now
end

function calendar.charge(counter, cost, turns)
  if now >= counter.ends_at then
    local offset, start, ends_at, following = 1
    repeat
      start, ends_at, following = read('<ddd', turns, offset)
      offset = offset + 8
    until ends_at > now
    counter.ends_at, counter.generation = start < counter.ends_at and following or ends_at, new_generation()
  end
  counter.used = counter.used + cost
end

-- The receipts of an earlier period have another generation.
function calendar.refund(counter, charge)
  counter.used = max(counter.used - charge.cost, 0)
end

function calendar.dump(counter)
  return pack(FIRST, LETTER, counter.generation, counter.capacity, counter.used, counter.ends_at),
    counter.ends_at + counter.window + EXTRA - now
end

return calendar
