-- Reads and edits the fleet's lists. A list is one string of lines: an id, a space, the time in
-- milliseconds at which the line ends, a space, and text that means nothing here.
--
-- KEYS     the version of the overrides; the policies; the caller's own policies; and but for `publish`,
--          the overrides, their latest changes for people, and their latest edits for processes
-- ARGV[1]  the operation
-- ARGV[2]  the time, or '' for the server's
-- reply    what the operation says, mostly after the time
local VERSION, POLICIES, OWN, OVERRIDES, CHANGES, EDITS = unpack(KEYS)
local MOST_CHANGES, MOST_EDITS, MOST_POLICIES, LONG = 100, 64, 4096, 256 * 1024
local operation, now = ARGV[1], tonumber(ARGV[2])
-- The clients' clocks may differ from the server's by this much.
local SKEW = 60000
local OWN_LIFE, VERSION_LIFE = 300000, 30 * 86400000

if not now then
  local time = redis.call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- MGET gives nothing for a key of another type, and SET replaces it.
local function get(key)
  return redis.call('MGET', key)[1] or ''
end

local function set(key, text, ends_at)
  redis.call('SET', key, text, 'PX', string.format('%.0f', math.max(ends_at - now, 0) + SKEW))
end

-- Returns the id and the end of a line. A malformed line has ended.
local function head(line)
  local id, ends_at = string.match(line, '^(%w+) (%d+) ')
  return id, id and #ends_at < 16 and tonumber(ends_at) or 0
end

-- Adds lines to a list, in place of any with their ids, and keeps the newest that have not ended.
local function extend(key, added, most)
  local kept, is_added, last_end = {}, {}, 0
  for _, line in ipairs(added) do is_added[head(line) or ''] = true end
  local function keep(line)
    local _, ends_at = head(line)
    if ends_at > now then kept[#kept + 1], last_end = line, math.max(last_end, ends_at) end
  end
  for line in string.gmatch(get(key), '[^\n]+') do
    if not is_added[head(line) or ''] then keep(line) end
  end
  for _, line in ipairs(added) do keep(line) end
  set(key, table.concat(kept, '\n', math.max(#kept - most + 1, 1)), last_end)
end

-- Returns the overrides, unless they may be long. Redis serves nobody while Lua copies them, and a plain
-- read is three times as quick. A version ends with their length, unless an older release wrote it.
local function if_short(version)
  local length = version == '' and 0 or tonumber(string.match(version, '%-(%d+)$'))
  return length ~= nil and length <= LONG and get(OVERRIDES)
end

-- Returns each removed id and added line between two versions, if all are known.
local function edits_between(known, version)
  local edits = {}
  for before, after, removed, added in string.gmatch(get(EDITS), '%w+ %d+ (%S+) (%S+) (%w*) ([^\n]*)') do
    if before == known then edits[#edits + 1], known = { removed, added }, after end
  end
  return known == version and edits or {}
end

if operation == 'overrides' then
  -- ARGV[3] is the version that the caller has. The reply has the version, whether the caller's policies are
  -- known, the edits since, and without any the overrides if they are short.
  local version = get(VERSION)
  local edits = edits_between(ARGV[3], version)
  return { now, version, get(OWN) ~= '' and 1 or 0, edits, #edits == 0 and if_short(version) }
elseif operation == 'whole' then
  return { get(VERSION), get(OVERRIDES) }
elseif operation == 'read' then
  return { now, if_short(get(VERSION)), get(CHANGES), get(POLICIES) }
elseif operation == 'publish' then
  -- ARGV[3] has lines with a lifetime in place of their end. Without it, the caller's last ones are used.
  -- The reply has the version, or nothing if there are no lines.
  local own, added = ARGV[3] or get(OWN), {}
  if own == '' then return { now, false } end
  for id, life, rest in string.gmatch(own, '(%w+) (%d+) ([^\n]*)') do
    added[#added + 1] = string.format('%s %.0f ', id, now + life) .. rest
  end
  extend(POLICIES, added, MOST_POLICIES)
  set(OWN, own, now + OWN_LIFE)
  -- With a version always there, every process sees it change when Redis loses its data.
  local version = get(VERSION)
  if version == '' then
    version = string.sub(redis.sha1hex(string.format('%.0f', now) .. OWN), 1, 12) .. '-0'
    set(VERSION, version, now + VERSION_LIFE)
  end
  return { now, version }
end

-- A change has the version that it was made from, the new one, the new overrides and their last end, and a
-- line each for the changes and the edits. The reply says whether that version was still the latest.
local expected, version, overrides, last_end, change, edit = unpack(ARGV, 3)
if get(VERSION) ~= expected then return { now, 0 } end
set(OVERRIDES, overrides, tonumber(last_end))
set(VERSION, version, math.max(tonumber(last_end), now + VERSION_LIFE))
extend(CHANGES, { change }, MOST_CHANGES)
extend(EDITS, { edit }, MOST_EDITS)
return { now, 1 }
