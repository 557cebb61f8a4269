-- A set of members, for `concurrent` and `distinct`. Each record holds the time that its member was
-- last seen, whether more than one call has charged it, and the member. The oldest comes first.
--
-- `records` holds their bytes, and `at` is the time of the newest. The window of a `concurrent`
-- counter is the length of a lease.
local MEMBER_OFFSET = 8
local SLOT_WAIT = 1e6
local holds_slots = LETTER == CONCURRENT

-- Returns where the member's record starts, or nil.
local function find(records, member)
  local at = 0
  repeat
    at = string.find(records, member, at + 1, true)
  until not at or (at - MEMBER_OFFSET) % RECORD_SIZE == 1
  return at and at - MEMBER_OFFSET
end

local function without(records, start)
  return sub(records, 1, start - 1) .. sub(records, start + RECORD_SIZE)
end

local members = {}

function members.load(value, window)
  if #value <= HEADER_SIZE then return end
  local letter, generation, capacity, used = read(HEADER, value)
  if letter ~= LETTER or #value ~= HEADER_SIZE + used * RECORD_SIZE then return end
  local first, at = HEADER_SIZE + 1, read(RECORD, value, #value - RECORD_SIZE + 1)
  if at > latest and at <= horizon then
    return members.load(moved_back(value, RECORD_SIZE, at - now), window)
  end
  while first < #value and read(RECORD, value, first) + window <= now do
    first, used = first + RECORD_SIZE, used - 1
  end
  if used > 0 and at <= horizon then
    return {
      window = window, generation = generation, capacity = capacity, used = used,
      at = at, records = sub(value, first),
    }
  end
end

function members.start(counter)
  counter.at, counter.records = now, ''
end

function members.holds(counter, member)
  return find(counter.records, member)
end

function members.time_to_free(counter, count)
  if holds_slots then return SLOT_WAIT end
  return read(RECORD, counter.records, (count - 1) * RECORD_SIZE + 1) + counter.window - now
end

-- Adds the member, or moves it to the end if it is already there.
function members.charge(counter, _, member)
  local start = find(counter.records, member)
  local others = start and without(counter.records, start) or counter.records
  counter.at = max(counter.at, now)
  counter.records = others .. pack(RECORD, counter.at, start and 1 or 0, member)
  counter.used = #counter.records / RECORD_SIZE
end

-- Removes the member. A value goes only if the receipt's call is the one that charged it.
function members.refund(counter, charge)
  local start = find(counter.records, charge.detail)
  if not start then return end
  local seen_at, is_shared = read(RECORD, counter.records, start)
  if holds_slots or (seen_at == charge.receipt_at and is_shared == 0) then
    counter.records, counter.used = without(counter.records, start), counter.used - 1
    if counter.used > 0 then
      counter.at = read(RECORD, counter.records, #counter.records - RECORD_SIZE + 1)
    end
  end
end

-- Moves each listed member to the end. One that is missing is added, while fewer than `most` are held.
-- Returns a '1' for each that now has its slot, and a '0' for each other.
function members.renew(counter, list, most)
  local is_present, kept, flags = {}, {}, {}
  for _, member in ipairs(list) do is_present[member] = false end
  for start = 1, #counter.records, RECORD_SIZE do
    local last = start + RECORD_SIZE - 1
    local member = sub(counter.records, start + MEMBER_OFFSET, last)
    if is_present[member] == nil then
      kept[#kept + 1] = sub(counter.records, start, last)
    else
      is_present[member] = true
    end
  end
  counter.at = max(counter.at, now)
  for at, member in ipairs(list) do
    local is_held = is_present[member] or counter.used < most
    if is_held then kept[#kept + 1] = pack(RECORD, counter.at, 0, member) end
    if is_held and not is_present[member] then counter.used = counter.used + 1 end
    flags[at] = is_held and '1' or '0'
  end
  counter.records, counter.used = table.concat(kept), #kept
  return table.concat(flags)
end

function members.dump(counter)
  return pack(HEADER, LETTER, counter.generation, counter.capacity, counter.used) .. counter.records,
    counter.at + counter.window - now
end

return members
