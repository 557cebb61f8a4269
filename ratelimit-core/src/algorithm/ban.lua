-- A ban. The one record holds when it started, its end, and how many steps it has taken.
-- While it is in force it is overspent, so that it denies calls though they cost it nothing.
--
-- A charge's detail is RULE and then the length of each step, as doubles.
-- RULE has a bit for each item whose denial starts the ban; a length given by hand, or 0.
local RULE, RULE_SIZE = '<Hd', 10
local OVERSPENT = 2
local DAY = 86400e6

local ban = {}

function ban.apply(value)
  if not value or #value ~= HEADER_SIZE + RECORD_SIZE then return false, 0, 0 end
  local letter, generation, capacity, _, at, ends_at, steps_taken = read(FIRST, value)
  if letter ~= LETTER or at > horizon or ends_at < at or ends_at - at > 366 * DAY then return false, 0, 0 end
  if at > latest then at, ends_at = now, ends_at - (at - now) end
  local used, lifetime = now < ends_at and OVERSPENT or 0, ends_at - now + (steps_taken > 0 and DAY or 0)
  return lifetime > 0 and pack(FIRST, LETTER, generation, capacity, used, at, ends_at, steps_taken), used, lifetime
end

function ban.latest_charge(value)
  return (read(TIME_COLUMN, value, HEADER_SIZE + 1))
end

function ban.time_to_free(value)
  return select(2, read(RECORD, value, HEADER_SIZE + 1)) - now
end

function ban.is_started_by(charge, position)
  return #charge.detail > 0 and floor(read(RULE, charge.detail) / 2 ^ position) % 2 == 1
end

-- A length that is given by hand takes no step, and never shortens the ban.
function ban.impose(value, charge)
  local rule, _, generation, used, at, ends_at, steps_taken = charge.detail, nil, new_generation(), 0, now, 0, 0
  if value then _, generation, _, used, at, ends_at, steps_taken = read(FIRST, value) end
  local length = select(2, read(RULE, rule))
  if length == 0 then
    local steps = (#rule - RULE_SIZE) / 8
    if used > 0 or steps == 0 then return value end
    steps_taken = min(steps_taken + 1, steps)
    length = read('<d', rule, RULE_SIZE + 8 * steps_taken - 7)
  end
  if now + length > ends_at then at, ends_at = now, now + length end
  return pack(FIRST, LETTER, generation, charge.capacity, OVERSPENT, at, ends_at, steps_taken)
end

return ban
