-- Decides a batch of calls. The script is these files joined: prelude, the algorithms, batch.
--
-- KEYS     every counter that the batch touches, once each
-- ARGV[1]  BATCH, then for each call a CALL and its LINEs
-- reply    one READING for each line, in order, in one string
--
-- A LINE of a roster is followed by its MEMBER, and a line of an adjustment by its STAMP.
-- Times are microseconds since the epoch. Numbers are doubles and so exact below 2^53, but
-- `tostring` and `..` would round them: only `struct` and `%.0f` turn them into text.
local BATCH = '<dI3' --          the time, or -1 for the server's; a random generation
local CALL = '<BB' --            operation; number of lines
local LINE = '<HBdddd' --        index into KEYS; kind; window; rate; capacity; cost
local MEMBER = 'c16'
local STAMP = '<ddd' --          generation, or -1 to charge and not refund; time; running total
local READING = '<dddddd' --     used; wait; time to the next refill; the three parts of a stamp

-- Every stored value starts with its kind, generation, capacity and what is used.
local HEADER, HEADER_SIZE = '>BI3I5I6', 15

local MAX_USED, MAX_WAIT = 1e14, 3153600000e6

local pack, read, sub, floor = struct.pack, struct.unpack, string.sub, math.floor

local now, generation, cursor = read(BATCH, ARGV[1])
-- A client's clock may lag the server's, so its keys are kept for an extra minute.
local grace = 60000
if now < 0 then
  local time = redis.call('TIME')
  now, grace = time[1] * 1000000 + time[2], 0
end
-- No clock steps back by a day, so a later time than this marks a value as garbage.
local horizon = now + 86400e6

-- By the byte that names it, each algorithm's functions on a counter `c`:
--   load(c, value)          reads what follows the header and drops what has expired; false if malformed
--   time_to_free(c, n)      how long until n of what is used has come back
--   charge(c, cost, member) sets c.at to the time of the charge
--   refund(c, cost, member, at, charged, rate)
--   save(c)                 gives what follows the header, and how long the value is needed
local algorithms = {}
