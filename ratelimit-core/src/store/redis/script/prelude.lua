-- Decides a batch of calls. The script is these files joined: prelude, the algorithms, batch.
--
-- KEYS     every counter that the batch touches, once each
-- ARGV[1]  BATCH, then each different DEMAND that is made of a counter
-- ARGV[2]  16-bit words. For each call: its operation, how many callers make it, how many lines it
--          has, and for each line an index into KEYS and one into the demands
-- reply    one READING for each line, in order, in one string
--
-- Times are microseconds since the epoch. Numbers are doubles and so exact below 2^53, but
-- `tostring` and `..` would round them: only `struct` and `%.0f` turn them into text.
local BATCH = '<dI3B' --         the time, or -1 for the server's; a random generation; wants stamps
local DEMAND = '<Bddddc16ddd' -- kind; window; rate; capacity; cost; member; the stamp to refund
local READING = '<BI6I7I7' --    callers admitted; used; wait; time to the next refill
local STAMP = 'I3I7I6' --        generation (-1 in a demand that refunds nothing); time; running total

-- Every stored value starts with its kind, generation, capacity and what is used.
local HEADER, HEADER_SIZE = '>BI3I5I6', 15

local pack, read, sub = struct.pack, struct.unpack, string.sub
local floor, min, max = math.floor, math.min, math.max

local now, last_generation, wants_stamps, cursor = read(BATCH, ARGV[1])
if wants_stamps == 1 then READING = READING .. STAMP end
-- A client's clock may lag the server's, so its keys are kept for an extra minute.
local grace = 60000
if now < 0 then
  local time = redis.call('TIME')
  now, grace = time[1] * 1000000 + time[2], 0
end
-- No clock steps back by a day, so a later time than this marks a value as garbage.
local horizon = now + 86400e6

local function new_generation()
  last_generation = (last_generation + 1) % 16777216
  return last_generation
end

-- By the byte that names it, a function that makes each algorithm's three functions. They work on
-- stored values, where '' is an unused counter, and on a demand `d`.
--
-- step(value, d, cost, keeps_numbers)
--   Drops what has expired, takes on the demand's numbers, and adds `cost` whether or not it fits.
--   A malformed value counts as ''. Gives the new value, what is used, how long the value is
--   needed, the time to the next refill, the stamp, and whether the cost needed no room.
-- time_to_free(value, d, amount)
--   How long until `amount` of a value that `step` gave has come back.
-- refund(value, d)
--   Such a value less what is left of the stamped charge. It is put through `step` again.
local algorithms = {}
