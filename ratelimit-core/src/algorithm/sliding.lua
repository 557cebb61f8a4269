-- The sliding window. Each record holds a time and a count, oldest first.
--
-- The newest record is kept unpacked, in `at` and `count`. `older` holds the bytes of the others,
-- and `oldest_at` is the time of the very first.
--
-- A prefetched slice has its life as its detail. It is dated at its end, since it may be spent until then.
local PARTS = 64
local LONGEST_SLICE = 1e6

-- The first microsecond of the present 64th of each window that has been met.
local part_starts = {}

local function part_start(window, time)
  local start = floor(time / window) * window
  start = start + ceil(floor((time - start) * PARTS / window) * window / PARTS)
  if time == now then part_starts[window] = start end
  return start
end

local sliding = {}

function sliding.load(value, window)
  local first, last = HEADER_SIZE + 1, #value - RECORD_SIZE + 1
  if last < first or (last - first) % RECORD_SIZE ~= 0 then return end
  local letter, generation, capacity, used, oldest_at, oldest_count = read(FIRST, value)
  local at, count, older, cutoff = oldest_at, oldest_count, '', now - window
  if first < last then at, count = read(RECORD, value, last) end
  if at > latest + LONGEST_SLICE and at <= horizon then
    return sliding.load(moved_back(value, RECORD_SIZE, at - now), window)
  end
  if first < last then
    while oldest_at <= cutoff and first < last do
      first, used = first + RECORD_SIZE, used - oldest_count
      oldest_at, oldest_count = read(RECORD, value, first)
    end
    older = sub(value, first, last - 1)
  end
  if letter == LETTER and at > cutoff and at <= horizon and oldest_at <= at and count > 0 and used >= count then
    return {
      window = window, generation = generation, capacity = capacity, used = used,
      at = at, count = count, oldest_at = oldest_at, older = older,
    }
  end
end

function sliding.start(counter)
  counter.at, counter.count, counter.oldest_at, counter.older = now, 0, now, ''
end

function sliding.time_to_free(counter, amount)
  if amount == 1 then return counter.oldest_at + counter.window - now end
  for offset = 1, #counter.older, RECORD_SIZE do
    local at, count = read(RECORD, counter.older, offset)
    amount = amount - count
    if amount <= 0 then return at + counter.window - now end
  end
  return counter.at + counter.window - now
end

function sliding.charge(counter, cost, life)
  local at, older, window, date = counter.at, counter.older, counter.window, now
  if life ~= '' then date = now + read('<d', life) end
  if at < date then
    -- Only overspend can fill the log of a small limit, and then it too must stay bounded.
    local may_merge = counter.capacity > PARTS or #older >= (PARTS - 1) * RECORD_SIZE
    local merges = may_merge and at >= (date == now and part_starts[window] or part_start(window, date))
    if not merges and counter.count > 0 then
      counter.older, counter.count = older .. pack(RECORD, at, counter.count), 0
    elseif older == '' then
      counter.oldest_at = date
    end
    counter.at = date
  end
  counter.used, counter.count = counter.used + cost, counter.count + cost
end

-- A merge moves a charge later, but never past another record.
function sliding.refund(counter, charge)
  if charge.receipt_at + counter.window <= now then return end
  local value = sliding.dump(counter)
  for offset = HEADER_SIZE + 1, #value, RECORD_SIZE do
    local at, count = read(RECORD, value, offset)
    if at >= charge.receipt_at then
      local taken = min(charge.cost, count, counter.used)
      local rest = taken < count and pack(RECORD, at, count - taken) or ''
      counter.used = counter.used - taken
      value = pack(HEADER, LETTER, counter.generation, counter.capacity, counter.used)
        .. sub(value, HEADER_SIZE + 1, offset - 1) .. rest .. sub(value, offset + RECORD_SIZE)
      for name, field in pairs(sliding.load(value, counter.window) or { used = 0 }) do counter[name] = field end
      return
    end
  end
end

function sliding.dump(counter)
  return pack(VALUE, LETTER, counter.generation, counter.capacity, counter.used,
    counter.older, counter.at, counter.count),
    counter.at + counter.window - now
end

return sliding
