-- Reads and edits the fleet's lists. A list is one string of lines: an id, a space, the time in
-- milliseconds at which the line ends, a space, and text that means nothing here.
--
-- KEYS     the version of the overrides; the overrides; their latest changes; the policies
-- ARGV[1]  the operation
-- ARGV[2]  the time, or '' for the server's
-- reply    the time, and then what the operation says
local VERSION, OVERRIDES, CHANGES, POLICIES = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local MOST_OVERRIDES, MOST_CHANGES, MOST_POLICIES = 20000, 100, 4096
local operation, now = ARGV[1], tonumber(ARGV[2])
-- The clients' clocks may differ from the server's by this much.
local SKEW = 60000

if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local function get(key)
  return redis.call('MGET', key)[1] or ''
end

-- Returns the lines of a text that have not ended, less those whose id is in `without`.
local function lines(text, without, into)
  local kept = into or { last_end = 0 }
  for line in string.gmatch(text, '[^\n]+') do
    local id, ends_at = string.match(line, '^(%w+) (%d+) ')
    ends_at = id and #ends_at < 16 and tonumber(ends_at) or 0
    if without[id] then
      kept.has_removed = true
    elseif ends_at > now then
      kept[#kept + 1], kept.last_end = line, math.max(kept.last_end, ends_at)
    end
  end
  return kept
end

local function lifetime(list)
  return string.format('%.0f', math.max(list.last_end - now, 0) + SKEW)
end

-- Writes the newest lines of a list.
local function put(key, list, most)
  redis.call('SET', key, table.concat(list, '\n', math.max(#list - most + 1, 1)), 'PX', lifetime(list))
end

if operation == 'poll' then
  -- ARGV[3] is the version that the caller has. The reply has the version, and the overrides if it is new.
  local version = get(VERSION)
  return { now, version, version ~= ARGV[3] and get(OVERRIDES) }
elseif operation == 'read' then
  return { now, get(OVERRIDES), get(CHANGES), get(POLICIES) }
elseif operation == 'publish' then
  -- ARGV[3] has lines, which replace those with their ids.
  local ids = {}
  for id in string.gmatch('\n' .. ARGV[3], '\n(%w+)') do ids[id] = true end
  put(POLICIES, lines(ARGV[3], {}, lines(get(POLICIES), ids)), MOST_POLICIES)
  return { now }
end

-- A change has an id to remove or '', a line to add or '', a line for the changes, and a new version.
-- The reply says whether it was made: the id must be there, and the line must have room.
local removed, added, change, version = ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local overrides = lines(added, {}, lines(get(OVERRIDES), { [removed] = true }))
if (removed ~= '' and not overrides.has_removed) or (added ~= '' and #overrides > MOST_OVERRIDES) then
  return { now, 0 }
end
put(OVERRIDES, overrides, #overrides)
redis.call('SET', VERSION, version, 'PX', lifetime(overrides))
put(CHANGES, lines(change, {}, lines(get(CHANGES), {})), MOST_CHANGES)
return { now, 1 }
