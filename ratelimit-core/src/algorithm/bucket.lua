-- The token bucket. The one record holds the rate, the time that it is refilled up to (`at`), the
-- credit towards the next token, and the running total of charges.
--
-- The tokens missing from the bucket are `used - credit / window`. `bucket.rs` explains the debt. It is
-- stored in the side key, after the generation that it belongs to. Here it follows the record, if there is any.
local SIZE = HEADER_SIZE + RECORD_SIZE
local GENERATION_SIZE, DEBT, DEBT_SIZE = 3, '>I5', 5
local CHARGED_MODULUS = 2 ^ 48
local MAX_WAIT = 36500 * 86400e6

-- Returns the quotient and the remainder of (a * b + extra) / divisor, for a divisor below 2^45.
-- A product that a double cannot hold is worked out by long multiplication, seven bits at a time.
local function divide(a, b, extra, divisor)
  local whole, rest = 0, a * b
  if rest >= 2 ^ 52 then
    local high, low, place = floor(a / divisor), a % divisor, 2 ^ 49
    rest = 0
    while place >= 1 do
      rest = rest * 128 + low * (floor(b / place) % 128)
      whole, rest, place = whole * 128 + floor(rest / divisor), rest % divisor, place / 128
    end
    whole = whole + high * b
  end
  rest = rest + extra
  return whole + floor(rest / divisor), rest % divisor
end

local function time_to_earn(tokens, window, rate, credit)
  local wait, rest = divide(tokens - 1, window, window - credit, rate)
  return min(rest > 0 and wait + 1 or wait, MAX_WAIT)
end

local function debt_of(value)
  return #value > SIZE and read(DEBT, value, SIZE + 1) or 0
end

local function with_debt(value, debt)
  return debt > 0 and value .. pack(DEBT, debt) or value
end

-- The bucket is refilled up to `date`, which only a late charge gives.
local function apply(value, charge, cost, date)
  local window, debt, tokens = charge.window, 0, nil
  local letter, generation, capacity, used, rate, at, credit, charged
  date = date or now
  if value then letter, generation, capacity, used, rate, at, credit, charged = read(FIRST, value) end
  if letter == LETTER and rate > 0 and at <= horizon and credit < window then
    if at > latest then at, generation = now, new_generation() end
    debt, tokens, credit = debt_of(value), divide(max(date - at, 0), rate, credit, window)
  end
  if tokens and tokens < used + debt then
    used, debt, at = max(used - tokens, 0), debt - max(tokens - used, 0), max(at, date)
    if not charge.keeps_numbers then
      -- What is above the old burst is overspend, which goes on delaying calls.
      local moved = charge.capacity < capacity and max(min(used, capacity) - charge.capacity, 0)
        or -min(debt, charge.capacity - capacity)
      used, debt, capacity, rate = used - moved, debt + moved, charge.capacity, charge.number
    end
  elseif cost == 0 then
    return false, 0, 0
  else
    generation, capacity, rate, at = new_generation(), charge.capacity, charge.number, date
    used, debt, credit, charged = 0, 0, 0, 0
  end
  used = used + cost
  value = pack(FIRST, LETTER, generation, capacity, used, rate, at, credit, (charged + cost) % CHARGED_MODULUS)
  return with_debt(value, debt), used, at + time_to_earn(used + debt, window, rate, credit) - now
end

local bucket = { apply = apply }

function bucket.join(value, side)
  if not value or #value ~= SIZE then return false end
  local is_its_debt = side and #side == GENERATION_SIZE + DEBT_SIZE and sub(side, 1, 3) == sub(value, 2, 4)
  return is_its_debt and value .. sub(side, GENERATION_SIZE + 1) or value
end

function bucket.split(value)
  if not value or #value == SIZE then return value, false end
  return sub(value, 1, SIZE), sub(value, 2, 4) .. sub(value, SIZE + 1)
end

function bucket.latest_charge(value)
  local _, at, _, charged = read(RECORD, value, HEADER_SIZE + 1)
  return at, charged
end

function bucket.time_to_free(value, charge, tokens)
  local rate, at, credit = read(RECORD, value, HEADER_SIZE + 1)
  return at + time_to_earn(tokens, charge.window, rate, credit) - now
end

if not is_settling then return bucket end

-- If the bucket has been charged since `date`, nobody knows what the refill in between was spent on.
-- It is taken to have repaid this charge only if it is more than the bucket still lacks.
function bucket.backdate(value, charge, amount, date)
  local at_date, used = apply(value, charge, 0, date)
  if at_date then
    local rate, at = read(RECORD, at_date, HEADER_SIZE + 1)
    local refilled = divide(max(min(at, now) - date, 0), rate, 0, charge.window)
    if refilled > used then amount = max(amount - refilled, 0) end
  end
  value = apply(at_date, charge, amount, date)
  return (apply(value, charge, 0)), value
end

-- Refill repays the oldest charges first. So a charge is whole while more is missing than it and
-- all later ones, and in any case it has lost no more than has refilled since.
-- A charge that was made under a larger burst may have become debt, so it comes off that first.
function bucket.refund(value, charge, amount, receipt)
  local _, generation, capacity, used, rate, at, credit, charged = read(FIRST, value)
  local debt = debt_of(value)
  local own_debt = charge.capacity > capacity and debt or 0
  local missing = used + own_debt
  -- Without a stamp, all that is missing may have been charged later.
  local later = receipt.is_stamped and (charged - receipt.charged) % CHARGED_MODULUS or missing
  if missing > amount + later then
    missing = missing - amount
  else
    local tokens, part = divide(max(at - receipt.at, 0), max(rate, charge.number), 0, charge.window)
    if tokens < amount then
      missing, credit = missing + tokens - amount, credit - part
      if credit < 0 then missing, credit = missing + 1, credit + charge.window end
    end
    if missing > later then missing, credit = later, 0 end
  end
  if missing <= 0 then missing, credit = 0, 0 end
  used = min(used, missing)
  if own_debt > 0 then debt = missing - used end
  return with_debt(pack(FIRST, LETTER, generation, capacity, used, rate, at, credit, charged), debt)
end

return bucket
