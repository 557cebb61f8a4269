-- The token bucket. The one record holds the rate, the time that it is refilled up to (`at`), the
-- credit towards the next token, and the running total of charges.
--
-- The tokens missing from the bucket are `used - credit / window`. `bucket.rs` explains the debt,
-- which is nil when there is none. It is in the side key, with the generation that it belongs to.
local DEBT, DEBT_SIZE = '>I3I5', 8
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

local bucket = {}

local function set_debt(counter, debt)
  counter.debt, counter.remembers = debt > 0 and debt or nil, debt > 0 or nil
end

function bucket.load(value, window, side)
  if #value ~= HEADER_SIZE + RECORD_SIZE then return end
  local letter, generation, capacity, used, rate, at, credit, charged = read(FIRST, value)
  if letter ~= LETTER or rate == 0 or at > horizon or credit >= window then return end
  local debt = 0
  if side and #side == DEBT_SIZE and read(DEBT, side) == generation then debt = select(2, read(DEBT, side)) end
  if at > latest then at, generation = now, new_generation() end
  local tokens, rest = divide(max(now - at, 0), rate, credit, window)
  if tokens >= used + debt then return end
  local counter = {
    window = window, generation = generation, capacity = capacity, used = max(used - tokens, 0),
    rate = rate, at = max(at, now), credit = rest, charged = charged,
  }
  if debt > 0 then set_debt(counter, debt - max(tokens - used, 0)) end
  return counter
end

function bucket.start(counter, charge)
  counter.rate, counter.at, counter.credit, counter.charged = charge.number, now, 0, 0
end

function bucket.set_numbers(counter, charge)
  if charge.capacity < counter.capacity then
    -- What is above the old burst is overspend, which goes on delaying calls.
    local moved = max(min(counter.used, counter.capacity) - charge.capacity, 0)
    counter.used = counter.used - moved
    set_debt(counter, (counter.debt or 0) + moved)
  elseif counter.debt then
    local moved = min(counter.debt, charge.capacity - counter.capacity)
    counter.used = counter.used + moved
    set_debt(counter, counter.debt - moved)
  end
  counter.rate = charge.number
end

function bucket.time_to_free(counter, tokens)
  local wait, rest = divide(tokens - 1, counter.window, counter.window - counter.credit, counter.rate)
  return counter.at + min(rest > 0 and wait + 1 or wait, MAX_WAIT) - now
end

function bucket.charge(counter, cost)
  counter.used, counter.charged = counter.used + cost, (counter.charged + cost) % CHARGED_MODULUS
end

-- Refill repays the oldest charges first. So a charge is whole while more is missing than it and
-- all later ones, and in any case it has lost no more than has refilled since.
-- A charge that was made under a larger burst may have become debt, so it comes off that first.
function bucket.refund(counter, charge)
  local debt = charge.capacity > counter.capacity and counter.debt or 0
  local used, credit = counter.used + debt, counter.credit
  local later = (counter.charged - charge.receipt_charged) % CHARGED_MODULUS
  if used > charge.cost + later then
    used = used - charge.cost
  else
    local elapsed = max(counter.at - charge.receipt_at, 0)
    local tokens, part = divide(elapsed, max(counter.rate, charge.number), 0, counter.window)
    if tokens < charge.cost then
      used, credit = used + tokens - charge.cost, credit - part
      if credit < 0 then used, credit = used + 1, credit + counter.window end
    end
    if used > later then used, credit = later, 0 end
  end
  if used <= 0 then used, credit = 0, 0 end
  counter.used, counter.credit = min(counter.used, used), credit
  if debt > 0 then set_debt(counter, used - counter.used) end
end

function bucket.dump(counter)
  return pack(FIRST, LETTER, counter.generation, counter.capacity, counter.used,
    counter.rate, counter.at, counter.credit, counter.charged),
    bucket.time_to_free(counter, counter.used + (counter.debt or 0)),
    counter.debt and pack(DEBT, counter.generation, counter.debt)
end

return bucket
