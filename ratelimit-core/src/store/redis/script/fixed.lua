-- 'f': the time of the latest charge, which says which window is being counted.
algorithms[102] = function()
  local WHOLE, SIZE = '>BI3I5I6I7', 22

  local function time_left(at, d)
    return (floor(at / d.window) + 1) * d.window - now
  end

  local function step(value, d, cost, keeps_numbers)
    local kind, generation, capacity, used, at
    if #value == SIZE then kind, generation, capacity, used, at = read(WHOLE, value) end
    if kind ~= 102 or used == 0 or at > horizon or time_left(at, d) <= 0 then
      if cost == 0 then return '', 0, 0, 0, 0, 0, 0 end
      generation, used, at, keeps_numbers = new_generation(), 0, now, false
    end
    if not keeps_numbers then capacity = d.capacity end
    if cost > 0 then used, at = used + cost, max(at, now) end
    local left = time_left(at, d)
    return pack(WHOLE, 102, generation, capacity, used, at), used, left, left, generation, at, 0
  end

  local function time_to_free(value, d)
    return time_left(read('>I7', value, HEADER_SIZE + 1), d)
  end

  local function refund(value, d)
    local kind, generation, capacity, used, at = read(WHOLE, value)
    if floor(at / d.window) ~= floor(d.at / d.window) then return value end
    return pack(WHOLE, kind, generation, capacity, max(used - d.cost, 0), at)
  end

  return step, time_to_free, refund
end
