-- 'b': the rate, the time refilled up to, the credit towards the next token, and the running total
-- of charges. The tokens missing from the bucket are `used - credit / window`.
do
  local BODY, SIZE, CHARGED_MODULUS = '>I5I7I6I6', 24, 2 ^ 48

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

  local function load(c, value)
    if #value ~= HEADER_SIZE + SIZE then return false end
    local rate, at, credit, charged = read(BODY, value, HEADER_SIZE + 1)
    if rate == 0 or at > horizon or credit >= c.window then return false end
    local tokens, left_over = divide(math.max(now - at, 0), rate, credit, c.window)
    c.rate, c.at, c.charged = rate, math.max(at, now), charged
    if tokens < c.used then c.used, c.credit = c.used - tokens, left_over else c.used = 0 end
    return true
  end

  local function time_to_free(c, tokens)
    local wait, rest = divide(tokens - 1, c.window, c.window - c.credit, c.rate)
    return c.at + math.min(rest > 0 and wait + 1 or wait, MAX_WAIT) - now
  end

  local function charge(c, cost)
    if c.used == 0 then c.credit = 0 end
    c.at, c.used, c.charged = math.max(c.at, now), c.used + cost, (c.charged + cost) % CHARGED_MODULUS
  end

  local function refund(c, cost, _, at, charged, rate)
    local later, left = (c.charged - charged) % CHARGED_MODULUS, c.used
    if left > cost + later then
      c.used = left - cost
      return
    end
    local tokens, part = divide(math.max(c.at - at, 0), math.max(c.rate, rate), 0, c.window)
    if tokens < cost then
      left, c.credit = left + tokens - cost, c.credit - part
      if c.credit < 0 then left, c.credit = left + 1, c.credit + c.window end
    end
    if left > later or left <= 0 then c.credit = 0 end
    c.used = math.max(math.min(left, later), 0)
  end

  local function save(c)
    return pack(BODY, c.rate, c.at, c.credit, c.charged), time_to_free(c, c.used)
  end

  algorithms[98] = { load = load, time_to_free = time_to_free, charge = charge, refund = refund, save = save }
end
