-- 'd' (distinct) and 'c' (concurrent): places of (time last seen, is shared, member), oldest first.
-- `c.older` holds them all, still packed. The window of a concurrent limit is its lease.
do
  local PLACE, SIZE, MEMBER_OFFSET = '>I7Bc16', 24, 8

  local function keep(c, places)
    c.older, c.used = places, #places / SIZE
    if places ~= '' then c.at = read(PLACE, places, #places - SIZE + 1) end
  end

  local function find(c, member)
    local at = 0
    repeat
      at = string.find(c.older, member, at + 1, true)
    until not at or (at - MEMBER_OFFSET) % SIZE == 1
    return at and at - MEMBER_OFFSET
  end

  local function without(c, place)
    return sub(c.older, 1, place - 1) .. sub(c.older, place + SIZE)
  end

  local function load(c, value)
    if #value ~= HEADER_SIZE + c.used * SIZE then return false end
    local first = HEADER_SIZE + 1
    while first < #value and read(PLACE, value, first) + c.window <= now do first = first + SIZE end
    keep(c, sub(value, first))
    return c.at <= horizon
  end

  local function charge(c, _, member)
    local place = find(c, member)
    local at = c.used > 0 and math.max(c.at, now) or now
    keep(c, (place and without(c, place) or c.older) .. pack(PLACE, at, place and 1 or 0, member))
  end

  local function save(c)
    return c.older, c.at + c.window - now
  end

  algorithms[100] = {
    load = load, charge = charge, save = save, find = find,
    time_to_free = function(c, count)
      return read(PLACE, c.older, (math.min(count, c.used) - 1) * SIZE + 1) + c.window - now
    end,
    refund = function(c, _, member, at)
      local place = find(c, member)
      if not place then return end
      local seen_at, is_shared = read(PLACE, c.older, place)
      if seen_at == at and is_shared == 0 then keep(c, without(c, place)) end
    end,
  }

  algorithms[99] = {
    load = load, charge = charge, save = save, find = find, is_lease = true,
    time_to_free = function() return 1000000 end,
    refund = function(c, _, member)
      local place = find(c, member)
      if place then keep(c, without(c, place)) end
    end,
  }
end
