-- 'b': the rate, the time refilled up to, the credit towards the next token, and the running total
-- of charges. The tokens missing from the bucket are `used - credit / window`.
algorithms[98] = function()
  local WHOLE, SIZE, CHARGED_MODULUS, MAX_WAIT = '>BI3I5I6I5I7I6I6', 39, 2 ^ 48, 3153600000e6

  -- The quotient and remainder of (a * b + extra) / m, for m below 2^45. A product that a double
  -- cannot hold is worked out by long multiplication, seven bits of b at a time.
  local function divide(a, b, extra, m)
    local whole, rest = 0, a * b
    if rest >= 2 ^ 52 then
      local high, low, place = floor(a / m), a % m, 2 ^ 49
      rest = 0
      while place >= 1 do
        rest = rest * 128 + low * (floor(b / place) % 128)
        whole, rest, place = whole * 128 + floor(rest / m), rest % m, place / 128
      end
      whole = whole + high * b
    end
    rest = rest + extra
    return whole + floor(rest / m), rest % m
  end

  local function time_to_refill(tokens, window, rate, at, credit)
    local wait, rest = divide(tokens - 1, window, window - credit, rate)
    return at + min(rest > 0 and wait + 1 or wait, MAX_WAIT) - now
  end

  local function step(value, d, cost, keeps_numbers)
    local window, tokens, kind, generation, capacity, used, rate, at, credit, charged = d.window
    if #value == SIZE then kind, generation, capacity, used, rate, at, credit, charged = read(WHOLE, value) end
    if kind == 98 and rate > 0 and at <= horizon and credit < window then
      tokens, credit = divide(max(now - at, 0), rate, credit, window)
    end
    if tokens and tokens < used then
      used, at = used - tokens, max(at, now)
    elseif cost == 0 then
      return '', 0, 0, 0, 0, 0, 0
    else
      generation, used, at, credit, charged, keeps_numbers = new_generation(), 0, now, 0, 0, false
    end
    if not keeps_numbers then
      -- Only a lowered burst clamps. Otherwise what is above it is overspend, and must be repaid.
      -- Whose charges a clamp forgives is unknown, so none may be refunded after it.
      if used > d.capacity and d.capacity < capacity then used, credit, generation = d.capacity, 0, new_generation() end
      capacity, rate = d.capacity, d.rate
    end
    used, charged = used + cost, (charged + cost) % CHARGED_MODULUS
    return pack(WHOLE, 98, generation, capacity, used, rate, at, credit, charged), used,
      time_to_refill(used, window, rate, at, credit), time_to_refill(1, window, rate, at, credit),
      generation, at, charged
  end

  local function time_to_free(value, d, tokens)
    return time_to_refill(tokens, d.window, read('>I5I7I6', value, HEADER_SIZE + 1))
  end

  -- Refill repays the oldest charges first. So a charge is whole while more is missing than it and
  -- all later ones, and in any case it has lost no more than has refilled since.
  local function refund(value, d)
    local kind, generation, capacity, used, rate, at, credit, charged = read(WHOLE, value)
    local later = (charged - d.charged) % CHARGED_MODULUS
    if used > d.cost + later then
      used = used - d.cost
    else
      local tokens, part = divide(max(at - d.at, 0), max(rate, d.rate), 0, d.window)
      if tokens < d.cost then
        used, credit = used + tokens - d.cost, credit - part
        if credit < 0 then used, credit = used + 1, credit + d.window end
      end
      if used > later then used, credit = later, 0 end
    end
    return pack(WHOLE, kind, generation, capacity, max(used, 0), rate, at, credit, charged)
  end

  return step, time_to_free, refund
end
