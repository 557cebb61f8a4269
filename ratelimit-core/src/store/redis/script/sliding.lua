-- 's': entries of (time, count), oldest first.
algorithms[115] = function()
  local ENTRY, SIZE, SLICES = '>I7I6', 13, 64
  local HEADER_AND_ENTRY, WHOLE = '>BI3I5I6I7I6', '>BI3I5I6c0I7I6'

  -- The first microsecond of the present 64th of the window.
  local function slice_start(d)
    local window = d.window
    local start = floor(now / window) * window
    d.slice_start = start + math.ceil(floor((now - start) * SLICES / window) * window / SLICES)
    return d.slice_start
  end

  local function step(value, d, cost, keeps_numbers)
    local window, first, last = d.window, HEADER_SIZE + 1, #value - SIZE + 1
    if last >= first and (last - first) % SIZE == 0 then
      local kind, generation, capacity, used, oldest, size = read(HEADER_AND_ENTRY, value)
      local at, count, cutoff = oldest, size, now - window
      if last > first then at, count = read(ENTRY, value, last) end
      while oldest <= cutoff and at > cutoff do
        first, used = first + SIZE, used - size
        oldest, size = read(ENTRY, value, first)
      end

      if kind == 115 and at > cutoff and at <= horizon and oldest <= at and count > 0 and used >= count then
        if not keeps_numbers then capacity = d.capacity end
        if cost == 0 or at >= now then
          count = count + cost
        elseif (capacity > SLICES or last - first >= (SLICES - 1) * SIZE) and at >= (d.slice_start or slice_start(d)) then
          at, count = now, count + cost
          if first == last then oldest = now end
        else
          at, count, last = now, cost, last + SIZE
        end
        used = used + cost
        local older = first < last and sub(value, first, last - 1) or ''
        return pack(WHOLE, 115, generation, capacity, used, older, at, count),
          used, at - cutoff, oldest - cutoff, generation, at, 0
      end
    end
    if cost == 0 then return '', 0, 0, 0, 0, 0, 0 end
    local generation = new_generation()
    return pack(HEADER_AND_ENTRY, 115, generation, d.capacity, cost, now, cost), cost, window, window, generation, now, 0
  end

  local function time_to_free(value, d, amount)
    local at, count
    for offset = HEADER_SIZE + 1, #value, SIZE do
      at, count = read(ENTRY, value, offset)
      amount = amount - count
      if amount <= 0 then break end
    end
    return at + d.window - now
  end

  -- A merge moves a charge later, but never past another entry.
  local function refund(value, d)
    local kind, generation, capacity, used = read(HEADER, value)
    if d.at + d.window <= now then return value end
    for offset = HEADER_SIZE + 1, #value, SIZE do
      local at, count = read(ENTRY, value, offset)
      if at >= d.at then
        local taken = min(d.cost, count, used)
        return pack(HEADER, kind, generation, capacity, used - taken)
          .. sub(value, HEADER_SIZE + 1, offset - 1)
          .. (taken < count and pack(ENTRY, at, count - taken) or '')
          .. sub(value, offset + SIZE)
      end
    end
    return value
  end

  return step, time_to_free, refund
end
