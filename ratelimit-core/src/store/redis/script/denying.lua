-- Decides the checks that do not fit as a whole.
local rest = {}

-- Makes `value` the counter's, with this cost added, and returns what is used.
local function set(index, value, charge, cost)
  local used
  values[index], used, lifetimes[index] = charge.apply(value, charge, cost)
  return used
end

-- Returns how many of `callers` fit a counter, if each makes this charge.
local function room(value, charge, used, callers)
  local free, holds = charge.capacity - used, charge.algorithm.holds
  if charge.cost * callers <= free or charge.is_soft or used > 0 and holds and holds(value, charge) then return callers end
  return free > 0 and floor(free / charge.cost) or 0
end

-- Returns how long until `excess` has come back, which is never 0.
local function wait_for(value, charge, excess)
  local time, ahead = charge.algorithm.time_to_free(value, charge, excess), charge.algorithm.latest_charge(value) - now
  -- A client whose clock is ahead has dated the counter, which must not make a wait outlast the window.
  if ahead > 0 then time = min(time, max(charge.window, time - ahead)) end
  return max(time, 1)
end

local function answer_with_wait(value, charge, used)
  local fits = room(value, charge, used, 1) == 1
  answer(value, charge, used, fits and 0 or wait_for(value, charge, min(used + charge.cost - charge.capacity, used)))
end

-- The items are the pairs of words from `first` to `last`. As many callers are admitted as fit them all.
function rest.deny(first, last, callers, is_brief)
  local count, admitted, rooms, used = (last + 1 - first) / 2, callers, {}, {}
  local function item(at) return words[first + 2 * at - 2], charges[words[first + 2 * at - 1]] end
  for at = 1, count do
    local index, charge = item(at)
    used[at] = set(index, before[at], charge, 0)
    rooms[at] = room(values[index], charge, used[at], callers)
    admitted = min(admitted, rooms[at])
  end
  answered = answered + 1
  answers[answered] = admitted
  for at = 1, count do
    local index, charge = item(at)
    if admitted > 0 then used[at] = set(index, values[index], charge, min(charge.cost * admitted, max(MAX_USED - used[at], 0))) end
    for cause = 1, admitted < callers and charge.algorithm.impose and count or 0 do
      if rooms[cause] == admitted and charge.algorithm.is_started_by(charge, cause - 1) then
        used[at] = set(index, charge.algorithm.impose(values[index], charge), charge, 0)
      end
    end
    if admitted < callers then
      answer_with_wait(values[index], charge, used[at])
    elseif is_brief then
      answered = answered + 1
      answers[answered] = used[at]
    else
      answer(values[index], charge, used[at], 0)
    end
  end
end
