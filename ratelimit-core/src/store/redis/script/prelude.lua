-- Decides a batch of requests. `source.rs` joins this file, each algorithm's and `batch.lua`, after
-- constants for the operations, the algorithms' letters and the header of a stored value.
--
-- KEYS     every key that the batch touches, once each
-- ARGV[1]  BATCH, then each different CHARGE that is asked of a counter
-- ARGV[2]  16-bit words. For each group of equal requests: its operation, how many callers make it,
--          how many items it has, and for each item an index into KEYS and one into the charges
-- ARGV[3]  for each settlement a MARKER, for each renewal a 16-bit count and that many members, and
--          for each probe a 16-bit index into KEYS
-- reply    one string, with a BALANCE for each item. After a renewal's comes a byte for each of its
--          members, which is '1' if the member has its slot. Or else the time, as an integer, if
--          nothing was done because the calendars' turns were worked out for another
--
-- Times are microseconds since the epoch. Numbers are doubles and so exact below 2^53, but
-- `tostring` and `..` would round them: only `struct` and `%.0f` turn them into text.

-- The time, or -1 for the server's; the span that the calendars' turns cover; a random generation.
local BATCH = '<dddI3'
-- The letter; window; number; capacity; cost; a receipt, whose generation is -1 if none; and a
-- detail after its length, which is a member, or what the algorithm's file says.
local CHARGE = '<BdddddddBc0'
-- The index of the marker's key; the settlement's number.
local MARKER = '<Hd'
-- How many callers were admitted; used; wait; refill; a receipt's generation, time and total.
local BALANCE = '<Bdddddd'

local pack, read, sub = struct.pack, struct.unpack, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local now, covered_from, covered_to, last_generation, cursor = read(BATCH, ARGV[1])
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
    local at, rest = read(TIME, value, start)
    parts[#parts + 1] = pack(TIME, max(at - step, 0)) .. sub(value, rest, start + record_size - 1)
  end
  return table.concat(parts)
end

-- Each algorithm's file becomes a function here, by its letter, so that a batch pays only for the
-- algorithms that it uses. The file is given its LETTER, the format and size of one stored RECORD,
-- FIRST, the format of a header and one record, and VALUE, which has the bytes of older records between
-- the two.
--
-- A counter is a table of `window`, `generation`, `capacity`, `used`, `at` (the time for the receipt
-- of its latest charge), and what its algorithm adds. The file returns these functions on one:
--
-- load(value, window, side)     Returns the counter in a stored value, less what has expired, or
--                               nothing if it is empty or malformed.
-- start(counter, charge)        Sets up an empty counter, which is about to be charged.
-- set_numbers(counter, charge)  Optional. Takes on the charge's numbers, before the capacity is set.
-- holds(counter, detail)        Optional. Returns whether charging the member needs no room.
-- time_to_free(counter, amount) Returns how long until `amount` of what is used has come back.
-- charge(counter, cost, detail) Adds the cost, whether or not it fits.
-- refund(counter, charge)       Takes back what is left of the charge that the receipt names.
-- renew(counter, list, most)    Only for slots. Renews the leases of a list of members.
-- is_started_by(rule, position) Only for bans. Returns whether that item's denial starts it.
-- impose(counter, rule)         Only for bans. Starts or lengthens it.
-- dump(counter)                 Returns the value to store, how long it is needed, and that of any side key.
--
-- An algorithm's side key follows the counter's own in KEYS. A counter that `remembers` something is kept
-- though nothing is used.
local make_algorithm, has_side_key = {}, {}
