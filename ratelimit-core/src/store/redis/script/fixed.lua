-- 'f': the time of the latest charge, which says which window is being counted.
do
  local BODY, SIZE = '>I7', 7

  local function time_to_free(c)
    return (floor(c.at / c.window) + 1) * c.window - now
  end

  local function load(c, value)
    if #value ~= HEADER_SIZE + SIZE then return false end
    c.at = read(BODY, value, HEADER_SIZE + 1)
    if time_to_free(c) <= 0 then c.used = 0 end
    return c.at <= horizon
  end

  local function charge(c, cost)
    c.at, c.used = math.max(c.at, now), c.used + cost
  end

  local function refund(c, cost, _, at)
    if floor(at / c.window) == floor(c.at / c.window) then c.used = math.max(c.used - cost, 0) end
  end

  local function save(c)
    return pack(BODY, c.at), time_to_free(c)
  end

  algorithms[102] = { load = load, time_to_free = time_to_free, charge = charge, refund = refund, save = save }
end
