-- A ban. The one record holds when it started (`at`), its end, and how many steps it has taken.
-- While it is in force it is overspent, so that it denies calls though they cost it nothing.
--
-- A charge's detail is RULE and then the length of each step, as doubles.
-- RULE has a bit for each item whose denial starts the ban; a length given by hand, or 0.
local RULE, RULE_SIZE = '<Hd', 10
local OVERSPENT = 2
local DAY = 86400e6

local ban = {}

function ban.load(value)
  if #value ~= HEADER_SIZE + RECORD_SIZE then return end
  local letter, generation, capacity, _, at, ends_at, steps_taken = read(FIRST, value)
  if letter ~= LETTER or at > horizon or ends_at < at or ends_at - at > 366 * DAY then return end
  if at > latest then at, ends_at = now, ends_at - (at - now) end
  if now < ends_at + (steps_taken > 0 and DAY or 0) then
    return {
      window = 0, generation = generation, capacity = capacity, used = now < ends_at and OVERSPENT or 0,
      at = at, ends_at = ends_at, steps_taken = steps_taken, remembers = steps_taken > 0,
    }
  end
end

function ban.start(counter)
  counter.at, counter.ends_at, counter.steps_taken = now, 0, 0
end

function ban.time_to_free(counter)
  return counter.ends_at - now
end

-- Returns whether a denial by the item at this position, from 0, starts the ban.
function ban.is_started_by(rule, position)
  return #rule > 0 and floor(read(RULE, rule) / 2 ^ position) % 2 == 1
end

-- A length that is given by hand takes no step, and never shortens the ban.
function ban.impose(counter, rule)
  local _, length = read(RULE, rule)
  if length == 0 then
    local steps = (#rule - RULE_SIZE) / 8
    if counter.used > 0 or steps == 0 then return end
    counter.steps_taken, counter.remembers = min(counter.steps_taken + 1, steps), true
    length = read('<d', rule, RULE_SIZE + 8 * counter.steps_taken - 7)
  end
  if now + length > counter.ends_at then
    counter.at, counter.ends_at, counter.used = now, now + length, OVERSPENT
  end
end

function ban.dump(counter)
  return pack(FIRST, LETTER, counter.generation, counter.capacity, counter.used,
    counter.at, counter.ends_at, counter.steps_taken),
    counter.ends_at - now + (counter.remembers and DAY or 0)
end

return ban
