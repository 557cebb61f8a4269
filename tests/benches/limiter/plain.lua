-- What a careful user would write by hand: fixed windows, all or nothing, in one call.
-- KEYS are three counters. ARGV is the limit, and the window in milliseconds.
local used, limit = redis.call('MGET', KEYS[1], KEYS[2], KEYS[3]), tonumber(ARGV[1])
for index = 1, 3 do
  if used[index] and tonumber(used[index]) >= limit then return 0 end
end
for index = 1, 3 do
  if redis.call('INCR', KEYS[index]) == 1 then redis.call('PEXPIRE', KEYS[index], ARGV[2]) end
end
return 1
