-- 'd' (distinct) and 'c' (concurrent): places of (time last seen, is shared, member), oldest first.
-- The window of a concurrent limit is its lease.
local function roster(kind)
  local PLACE, SIZE, MEMBER_OFFSET = '>I7Bc16', 24, 8
  local is_lease = kind == 99

  -- The places without the member's, and where its place was.
  local function without(places, member)
    local at = 0
    repeat
      at = string.find(places, member, at + 1, true)
    until not at or (at - MEMBER_OFFSET) % SIZE == 1
    if not at then return places end
    local place = at - MEMBER_OFFSET
    return sub(places, 1, place - 1) .. sub(places, place + SIZE), place
  end

  local function time_to_free(value, d, count)
    if is_lease then return 1000000 end
    return read(PLACE, value, HEADER_SIZE + 1 + (count - 1) * SIZE) + d.window - now
  end

  local function step(value, d, cost, keeps_numbers)
    local places, at, stored, generation, capacity, used = '', now
    if #value > HEADER_SIZE then stored, generation, capacity, used = read(HEADER, value) end
    if stored == kind and #value == HEADER_SIZE + used * SIZE then
      local first, newest = HEADER_SIZE + 1, read(PLACE, value, #value - SIZE + 1)
      while first < #value and read(PLACE, value, first) + d.window <= now do first = first + SIZE end
      if first < #value and newest <= horizon then places, at = sub(value, first), newest end
    end
    if places == '' then
      if cost == 0 then return '', 0, 0, 0, 0, 0, 0 end
      generation, keeps_numbers = new_generation(), false
    end
    local others, place = without(places, d.member)
    if cost > 0 then
      at = max(at, now)
      places = others .. pack(PLACE, at, place and 1 or 0, d.member)
    end
    used = #places / SIZE
    value = pack(HEADER, kind, generation, keeps_numbers and capacity or d.capacity, used) .. places
    return value, used, at + d.window - now, time_to_free(value, d, 1), generation, at, 0, place
  end

  -- A value's place goes only if the stamped call is the one claim on it.
  local function refund(value, d)
    local _, generation, capacity, used = read(HEADER, value)
    local others, place = without(sub(value, HEADER_SIZE + 1), d.member)
    if not place then return value end
    local seen_at, is_shared = read(PLACE, value, HEADER_SIZE + place)
    if not is_lease and (seen_at ~= d.at or is_shared ~= 0) then return value end
    return pack(HEADER, kind, generation, capacity, used - 1) .. others
  end

  return step, time_to_free, refund
end

algorithms[99], algorithms[100] = roster, roster
