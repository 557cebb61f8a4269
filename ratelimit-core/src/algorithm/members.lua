-- A set of members, for `concurrent` and `distinct`. Each record holds the time that its member was
-- last seen, whether more than one call has charged it, and the member. The oldest comes first.
--
-- A charge's detail is its member. The window of a `concurrent` counter is the length of a lease.
local MEMBER_OFFSET, MEMBER_SIZE = 8, 16
local SLOT_WAIT = 1e6
local FIRST_RECORD = HEADER_SIZE + 1
local has_slots = LETTER == CONCURRENT

-- Returns where the member's record starts, or nil.
local function find(value, member)
  local at = HEADER_SIZE
  repeat
    at = string.find(value, member, at + 1, true)
  until not at or (at - MEMBER_OFFSET - FIRST_RECORD) % RECORD_SIZE == 0
  return at and at - MEMBER_OFFSET
end

-- Returns the records from `first` on, without the one at `start`, if that is given.
local function records_of(value, first, start)
  if not start or start < first then return sub(value, first) end
  return sub(value, first, start - 1) .. sub(value, start + RECORD_SIZE)
end

-- Returns a value with these records, and otherwise like the one given, or new.
local function with_records(value, charge, records)
  local _, generation, capacity
  if value then _, generation, capacity = read(HEADER, value) end
  capacity = charge.keeps_numbers and capacity or charge.capacity
  return pack(HEADER, LETTER, generation or new_generation(), capacity, #records / RECORD_SIZE) .. records
end

-- A charge adds the member, or moves it to the end if it is already there.
local function apply(value, charge, cost)
  local at, first, letter, _, used = now, FIRST_RECORD
  if value and #value > HEADER_SIZE then letter, _, _, used = read(HEADER, value) end
  local is_sound = letter == LETTER and #value == HEADER_SIZE + used * RECORD_SIZE
  if is_sound then at = read(TIME_COLUMN, value, #value - RECORD_SIZE + 1) end
  if not is_sound or at > horizon or at + charge.window <= now then
    if cost == 0 then return false, 0, 0 end
    return with_records(false, charge, pack(RECORD, now, 0, charge.detail)), 1, charge.window
  end
  if at > latest then return apply(moved_back(value, RECORD_SIZE, at - now), charge, cost) end
  while read(TIME_COLUMN, value, first) + charge.window <= now do first = first + RECORD_SIZE end
  local start = cost > 0 and find(value, charge.detail)
  local records = records_of(value, first, start)
  if cost > 0 then
    at = max(at, now)
    records = records .. pack(RECORD, at, start and start >= first and 1 or 0, charge.detail)
  end
  return with_records(value, charge, records), #records / RECORD_SIZE, at + charge.window - now
end

local members = { apply = apply }

function members.holds(value, charge)
  return find(value, charge.detail)
end

function members.latest_charge(value)
  return (read(TIME_COLUMN, value, #value - RECORD_SIZE + 1))
end

function members.time_to_free(value, charge, count)
  if has_slots then return SLOT_WAIT end
  return read(TIME_COLUMN, value, FIRST_RECORD + (count - 1) * RECORD_SIZE) + charge.window - now
end

if not is_settling then return members end

-- The amount is the number of calls that saw the member.
function members.backdate(value, charge, amount, date)
  value = apply(value, charge, 0)
  if date + charge.window <= now then return value end
  local start = value and find(value, charge.detail)
  if start then date = max(date, (read(TIME_COLUMN, value, start))) end
  local records = value and records_of(value, FIRST_RECORD, start) or ''
  local before = #records
  while before > 0 and read(TIME_COLUMN, records, before - RECORD_SIZE + 1) > date do before = before - RECORD_SIZE end
  local record = pack(RECORD, date, (start or amount > 1) and 1 or 0, charge.detail)
  return with_records(value, charge, sub(records, 1, before) .. record .. sub(records, before + 1))
end

-- Removes the member. A value goes only if the receipt's call is the one that charged it.
function members.refund(value, charge, _, receipt)
  local start = find(value, charge.detail)
  if not start or not has_slots and receipt.at + charge.window <= now then return value end
  local seen_at, is_shared = read(RECORD, value, start)
  local is_its_own = seen_at == receipt.at or not receipt.is_stamped and seen_at > receipt.at
  if not has_slots and (not is_its_own or is_shared == 1) then return value end
  return with_records(value, charge, records_of(value, FIRST_RECORD, start))
end

-- Moves each member of the detail to the end. One that is missing is added, while there is room.
-- Returns the value, and for each member 1 if it now has its slot, or else 0.
function members.renew(value, charge)
  local list, is_present, kept, flags = {}, {}, {}, {}
  for start = 1, #charge.detail, MEMBER_SIZE do
    list[#list + 1] = sub(charge.detail, start, start + MEMBER_SIZE - 1)
    is_present[list[#list]] = false
  end
  local used, at = 0, value and max(members.latest_charge(value), now) or now
  for start = FIRST_RECORD, value and #value or 0, RECORD_SIZE do
    local last = start + RECORD_SIZE - 1
    local member = sub(value, start + MEMBER_OFFSET, last)
    if is_present[member] == nil then kept[#kept + 1] = sub(value, start, last) else is_present[member] = true end
    used = used + 1
  end
  for position, member in ipairs(list) do
    local is_held = is_present[member] or used < charge.capacity
    if is_held then kept[#kept + 1] = pack(RECORD, at, 0, member) end
    if is_held and not is_present[member] then used = used + 1 end
    flags[position] = is_held and 1 or 0
  end
  return with_records(value, charge, table.concat(kept)), flags
end

return members
