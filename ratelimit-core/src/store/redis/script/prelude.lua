-- Decides a batch of requests. `source.rs` joins this file, `batch.lua` and the files that
-- their block comments name, and puts in the values of the constants that they share with the Rust code.
--
-- KEYS     every key that the batch touches, once each
-- ARGV[1]  BATCH, then each different CHARGE that is asked of a counter
-- ARGV[2]  doubles, called words. First the number of side keys, and for each its index in KEYS, that of
--          its counter, and the algorithm's letter. Then the requests, each starting with its operation:
--          `batch.lua` has the words of a check, and `settling.lua` those of the others
-- ARGV[3]  and on: for each guard, the note that it expects and the one that it writes
-- reply    one string of doubles: the time, and then the answer to each request. The notes that guards
--          have found follow. Or else the time, as an integer, if nothing was done because the
--          calendars' turns were worked out for another
--
-- Times are microseconds since the epoch. Numbers are doubles and so exact below 2^53, but
-- `tostring` and `..` would round them: only `struct` and `%.0f` turn them into text.

-- The time, or -1 for the server's; the span that the calendars' turns cover; a random generation;
-- 1 if any request is more than a check.
local BATCH = '<dddI3B'
-- The letter; 1 if a counter in use is to keep its numbers, or 2 if it is soft; window; number; capacity; cost; how far ahead
-- it is dated; and a detail after its length, which the algorithm's file explains.
local CHARGE = '<BBdddddHc0'

local pack, read, sub = struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

-- `struct` passes integers through the C `long`, so a 32-bit server needs the wide ones in two parts.
if read('>I5', '\1\0\0\0\0') ~= 2 ^ 32 then
  --[[narrow.lua]]
end

local now, covered_from, covered_to, last_generation, is_settling, cursor = read(BATCH, ARGV[1])
is_settling = is_settling == 1
-- The clients' clocks may differ from each other's and the server's by this much.
local skew = 60e6
if now < 0 then
  local time = redis.pcall('TIME')
  if time.err then
    return redis.error_reply('ERR it refuses TIME: set RATE_LIMIT_REDIS_CLOCK to `client`, or grant `+time` (' .. time.err .. ')')
  end
  now, skew = time[1] * 1000000 + time[2], 0
end
if now < covered_from or now >= covered_to then return now end
-- A time later than this shows that the clock has stepped back. Its counter is then moved back too,
-- as if no time had passed since it last changed, and gets a new generation.
local latest = now + skew
-- A time later than this marks a value as garbage.
local horizon = now + HORIZON_AHEAD

local function new_generation()
  last_generation = (last_generation + 1) % 2 ^ 24
  return last_generation
end

-- Returns a value with each record moved back by `step`. The records must start with their time.
local function moved_back(value, record_size, step)
  local letter, _, capacity, used = read(HEADER, value)
  local parts = { pack(HEADER, letter, new_generation(), capacity, used) }
  for start = HEADER_SIZE + 1, #value, record_size do
    local at, rest = read(TIME_COLUMN, value, start)
    parts[#parts + 1] = pack(TIME_COLUMN, max(at - step, 0)) .. sub(value, rest, start + record_size - 1)
  end
  return table.concat(parts)
end

-- Each algorithm's file is a branch of this function, so that a batch pays only for those that it uses.
-- The file is given its LETTER, the format and size of one stored RECORD, FIRST, the format of a header
-- and one record, and VALUE, which has the bytes of older records between the two.
--
-- A value is a counter's stored bytes, or false if it is empty. The file returns these functions:
--
-- apply(value, charge, cost)           Lets go of what has expired, takes on the charge's numbers, and adds
--                                      the cost whether or not it fits. A malformed value counts as empty.
--                                      Returns the value, what is used, and how long the value is needed.
-- backdate(value, charge, amount, date)  Returns the value with what is left now of a charge made at `date`.
--                                      A bucket also returns it as it was then, for the next late charge.
-- join(value, side), split(value)      Only with a side key. They make one value of the two, and two again.
--
-- The others are given only a value that `apply` has returned, and but for the last two, none that is empty:
--
-- time_to_free(value, charge, amount)  Returns how long until `amount` of what is used has come back.
-- latest_charge(value)                 Returns its date, and for a bucket the running total.
-- refund(value, charge, amount, receipt)  Returns the value less what is left of the receipt's charge.
-- holds(value, charge)                 Optional. Returns whether charging the member needs no room.
-- is_started_by(charge, position)      Only for bans. Returns whether that item's denial starts it.
-- impose(value, charge)                Only for bans. Returns the value with the ban started or lengthened.
-- renew(value, charge)                 Only for slots. Renews the leases of the members in the detail.
local function make_algorithm(wanted)
  --[[algorithms]]
end
