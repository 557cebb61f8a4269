-- What a careful user would write by hand for exact sliding windows: a sorted set of calls for each counter.
-- KEYS are three counters. ARGV is the limit, the window in milliseconds, and an id for this call.
local time, limit = redis.call('TIME'), tonumber(ARGV[1])
local now = time[1] * 1000 + math.floor(time[2] / 1000)
for index = 1, 3 do
  redis.call('ZREMRANGEBYSCORE', KEYS[index], '-inf', now - ARGV[2])
  if redis.call('ZCARD', KEYS[index]) >= limit then return 0 end
end
for index = 1, 3 do
  redis.call('ZADD', KEYS[index], now, ARGV[3])
  redis.call('PEXPIRE', KEYS[index], ARGV[2])
end
return 1
