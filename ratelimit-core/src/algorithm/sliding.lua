-- The sliding window. Each record holds a time and a count, oldest first.
--
-- A prefetched slice is dated at its end, since it may be spent until then.
local PARTS = 64
local LONGEST_SLICE = 1e6
local FIRST_RECORD = HEADER_SIZE + 1

-- Returns the first microsecond of the 64th of a window that `time` is in.
local function part_start(window, time)
  local start = time - time % window
  return start + ceil(floor((time - start) * PARTS / window) * window / PARTS)
end

local function apply(value, charge, cost)
  local window, date = charge.window, charge.date
  local first, last = FIRST_RECORD, value and #value - RECORD_SIZE + 1 or 0
  if last >= first and (last - first) % RECORD_SIZE == 0 then
    local letter, generation, capacity, used, oldest_at, oldest_count = read(FIRST, value)
    local at, count, cutoff = oldest_at, oldest_count, now - window
    if first < last then
      at, count = read(RECORD, value, last)
      while oldest_at <= cutoff and first < last do
        first, used = first + RECORD_SIZE, used - oldest_count
        oldest_at, oldest_count = read(RECORD, value, first)
      end
    end
    if letter == LETTER and at > cutoff and at <= horizon and oldest_at <= at and count > 0 and used >= count then
      if at > latest + LONGEST_SLICE then return apply(moved_back(value, RECORD_SIZE, at - now), charge, cost) end
      if capacity ~= charge.capacity and not charge.keeps_numbers then capacity = charge.capacity end
      if at < date and cost > 0 then
        if not charge.part_start then charge.part_start = part_start(window, date) end
        -- Only overspend can fill the log of a small limit, and then it too must stay bounded.
        if at < charge.part_start or capacity <= PARTS and last - first < (PARTS - 1) * RECORD_SIZE then
          count, last = 0, last + RECORD_SIZE
        end
        at = date
      end
      used = used + cost
      local older = first < last and sub(value, first, last - 1) or ''
      return pack(VALUE, LETTER, generation, capacity, used, older, at, count + cost), used, at - cutoff
    end
  end
  if cost == 0 then return false, 0, 0 end
  return pack(FIRST, LETTER, new_generation(), charge.capacity, cost, date, cost), cost, date + window - now
end

local sliding = { apply = apply }

function sliding.time_to_free(value, charge, amount)
  local at, count
  for offset = FIRST_RECORD, #value, RECORD_SIZE do
    at, count = read(RECORD, value, offset)
    amount = amount - count
    if amount <= 0 then break end
  end
  return at + charge.window - now
end

function sliding.latest_charge(value)
  return (read(TIME_COLUMN, value, #value - RECORD_SIZE + 1))
end

if not is_settling then return sliding end

-- Returns where the first record that is no older than `date` starts, or would start.
local function seek(value, date)
  local offset = FIRST_RECORD
  while offset < #value and read(TIME_COLUMN, value, offset) < date do offset = offset + RECORD_SIZE end
  return offset
end

-- Returns the value with `records` in place of the bytes from `from` up to `to`, and `change` more used.
local function spliced(value, from, to, records, change)
  local _, generation, capacity, used = read(HEADER, value)
  return pack(HEADER, LETTER, generation, capacity, used + change)
    .. sub(value, FIRST_RECORD, from - 1) .. records .. sub(value, to)
end

function sliding.backdate(value, charge, amount, date)
  value = apply(value, charge, 0)
  if date + charge.window <= now then return value end
  if not value then return pack(FIRST, LETTER, new_generation(), charge.capacity, amount, date, amount) end
  local offset, capacity = seek(value, date), select(3, read(HEADER, value))
  local may_merge = capacity > PARTS or #value >= HEADER_SIZE + PARTS * RECORD_SIZE
  for start = min(offset, #value - RECORD_SIZE + 1), max(offset - RECORD_SIZE, FIRST_RECORD), -RECORD_SIZE do
    local at, count = read(RECORD, value, start)
    if at == date or may_merge and part_start(charge.window, at) == part_start(charge.window, date) then
      return spliced(value, start, start + RECORD_SIZE, pack(RECORD, max(at, date), count + amount), amount)
    end
  end
  return spliced(value, offset, offset, pack(RECORD, date, amount), amount)
end

-- A merge moves a charge later, but never past another record. A charge that is known only by its
-- date may have been summed with later ones, or dated by a clock that is a little behind ours.
function sliding.refund(value, charge, amount, receipt)
  if receipt.at + charge.window <= now then return value end
  local offset = seek(value, receipt.at)
  if offset > #value and not receipt.is_stamped then offset = seek(value, receipt.at - AGREEMENT) end
  while offset < #value and amount > 0 do
    local at, count = read(RECORD, value, offset)
    local taken = min(amount, count, (select(4, read(HEADER, value))))
    value = spliced(value, offset, offset + RECORD_SIZE, taken < count and pack(RECORD, at, count - taken) or '', -taken)
    amount = (receipt.is_stamped or taken < count) and 0 or amount - taken
  end
  return value
end

return sliding
