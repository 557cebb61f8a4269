-- The fixed window. The one record holds the time of the latest charge, which says which window is
-- being counted. A window that lasts forever holds 0, so that no step of a clock makes it garbage.
local function end_of_window(at, window)
  return at - at % window + window
end

local function apply(value, charge, cost)
  local window = charge.window
  if value and #value == HEADER_SIZE + RECORD_SIZE then
    local letter, generation, capacity, used, at = read(FIRST, value)
    local ends_at = end_of_window(at, window)
    if letter == LETTER and used > 0 and at <= horizon and ends_at > now then
      if at > latest and ends_at > now + window then
        at, ends_at, generation = now, end_of_window(now, window), new_generation()
      end
      if not charge.keeps_numbers then capacity = charge.capacity end
      if at < now and cost > 0 and window < FOREVER then at = now end
      return pack(FIRST, LETTER, generation, capacity, used + cost, at), used + cost, ends_at - now
    end
  end
  if cost == 0 then return false, 0, 0 end
  local at = window < FOREVER and now or 0
  return pack(FIRST, LETTER, new_generation(), charge.capacity, cost, at), cost, end_of_window(now, window) - now
end

local fixed = { apply = apply }

function fixed.latest_charge(value)
  return (read(TIME_COLUMN, value, HEADER_SIZE + 1))
end

function fixed.time_to_free(value, charge)
  return end_of_window(fixed.latest_charge(value), charge.window) - now
end

if not is_settling then return fixed end

function fixed.backdate(value, charge, amount, date)
  return (apply(value, charge, end_of_window(date, charge.window) > now and amount or 0))
end

function fixed.refund(value, charge, amount, receipt)
  local _, generation, capacity, used, at = read(FIRST, value)
  if end_of_window(at, charge.window) ~= end_of_window(receipt.at, charge.window) then return value end
  return pack(FIRST, LETTER, generation, capacity, max(used - amount, 0), at)
end

return fixed
