-- 's': entries of (time, count), oldest first. `c.older` holds all but the newest, still packed.
do
  local ENTRY, SIZE, SLICES = '>I7I6', 13, 64

  local function slice(time, window)
    local whole = floor(time / window)
    return whole * SLICES + floor((time - whole * window) * SLICES / window)
  end

  local function load(c, value)
    local newest = #value - SIZE + 1
    if newest <= HEADER_SIZE or (newest - HEADER_SIZE) % SIZE ~= 1 then return false end
    local at, count = read(ENTRY, value, newest)
    local cutoff = now - c.window
    if at > horizon then return false end
    if at <= cutoff then
      c.used = 0
      return true
    end
    local first, used, oldest = HEADER_SIZE + 1, c.used, at
    while first < newest do
      local time, size = read(ENTRY, value, first)
      if time > cutoff then
        oldest = time
        break
      end
      first, used = first + SIZE, used - size
    end
    c.used, c.at, c.count, c.oldest = used, at, count, oldest
    if first < newest then c.older = sub(value, first, newest - 1) end
    return count > 0 and used >= count and oldest <= at
  end

  local function time_to_free(c, amount)
    local at = c.oldest
    if amount > 1 then
      local older = c.older
      at = c.at
      for offset = 1, #older, SIZE do
        local time, count = read(ENTRY, older, offset)
        amount = amount - count
        if amount <= 0 then
          at = time
          break
        end
      end
    end
    return at + c.window - now
  end

  local function charge(c, cost)
    local last, older = c.at, c.older
    if c.used == 0 then
      c.at, c.count, c.oldest, c.older = now, cost, now, ''
    elseif last >= now then
      c.count = c.count + cost
    elseif (c.capacity > SLICES or #older >= (SLICES - 1) * SIZE)
      and slice(last, c.window) == slice(now, c.window) then
      c.at, c.count = now, c.count + cost
      if older == '' then c.oldest = now end
    else
      c.at, c.count, c.older = now, cost, older .. pack(ENTRY, last, c.count)
    end
    c.used = c.used + cost
  end

  local function refund(c, cost, _, at)
    if at + c.window <= now then return end
    local log = c.older .. pack(ENTRY, c.at, c.count)
    for offset = 1, #log, SIZE do
      local time, count = read(ENTRY, log, offset)
      if time >= at then
        local taken = math.min(cost, count, c.used)
        local rest = taken < count and pack(ENTRY, time, count - taken) or ''
        log = sub(log, 1, offset - 1) .. rest .. sub(log, offset + SIZE)
        c.used = log == '' and 0 or c.used - taken
        break
      end
    end
    if log ~= '' then
      c.at, c.count = read(ENTRY, log, #log - SIZE + 1)
      c.oldest, c.older = read(ENTRY, log), sub(log, 1, -SIZE - 1)
    end
  end

  local function save(c)
    return c.older .. pack(ENTRY, c.at, c.count), c.at + c.window - now
  end

  algorithms[115] = { load = load, time_to_free = time_to_free, charge = charge, refund = refund, save = save }
end
