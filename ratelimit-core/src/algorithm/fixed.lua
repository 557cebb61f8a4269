-- The fixed window. The one record holds the time of the latest charge, which says which window is
-- being counted.
local function time_left(at, window)
  return (floor(at / window) + 1) * window - now
end

local fixed = {}

function fixed.load(value, window)
  if #value ~= HEADER_SIZE + RECORD_SIZE then return end
  local letter, generation, capacity, used, at = read(FIRST, value)
  if letter == LETTER and used > 0 and at <= horizon and time_left(at, window) > 0 then
    if at > latest and time_left(at, window) > window then at, generation = now, new_generation() end
    return { window = window, generation = generation, capacity = capacity, used = used, at = at }
  end
end

function fixed.start(counter)
  counter.at = now
end

function fixed.time_to_free(counter)
  return time_left(counter.at, counter.window)
end

function fixed.charge(counter, cost)
  counter.used, counter.at = counter.used + cost, max(counter.at, now)
end

function fixed.refund(counter, charge)
  if floor(counter.at / counter.window) == floor(charge.receipt_at / counter.window) then
    counter.used = max(counter.used - charge.cost, 0)
  end
end

function fixed.dump(counter)
  return pack(FIRST, LETTER, counter.generation, counter.capacity, counter.used, counter.at),
    time_left(counter.at, counter.window)
end

return fixed
