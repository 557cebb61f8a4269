-- Reads and edits the fleet's lists. A list is one string of lines: an id, a space, the time in
-- milliseconds at which the line ends, a space, and text that means nothing here.
--
-- KEYS     the version of the overrides; the policies; the caller's own policies; and but for `publish`,
--          the overrides, their latest changes for people, and their latest edits for processes
-- ARGV[1]  the operation
-- ARGV[2]  the time, or '' for the server's
-- reply    the time, and then what the operation says
local VERSION, POLICIES, OWN, OVERRIDES, CHANGES, EDITS = unpack(KEYS)
local MOST_OVERRIDES, MOST_CHANGES, MOST_EDITS, MOST_POLICIES = 20000, 100, 64, 4096
local operation, now = ARGV[1], tonumber(ARGV[2])
-- The clients' clocks may differ from the server's by this much.
local SKEW = 60000
local OWN_LIFE, EDIT_LIFE, VERSION_LIFE = 300000, 3600000, 30 * 86400000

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

-- Returns the id and the end of the line that starts at a position. A malformed line has ended.
local function head(text, start)
  local id, ends_at = string.match(text, '^(%w+) (%d+) ', start)
  return id, id and #ends_at < 16 and tonumber(ends_at) or 0
end

-- Adds lines to a list, in place of any with their ids, and keeps the newest that have not ended.
local function extend(key, added, most)
  local kept, is_added, last_end = {}, {}, 0
  for _, line in ipairs(added) do is_added[head(line, 1) or ''] = true end
  local function keep(line)
    local _, ends_at = head(line, 1)
    if ends_at > now then kept[#kept + 1], last_end = line, math.max(last_end, ends_at) end
  end
  for line in string.gmatch(get(key), '[^\n]+') do
    if not is_added[head(line, 1) or ''] then keep(line) end
  end
  for _, line in ipairs(added) do keep(line) end
  set(key, table.concat(kept, '\n', math.max(#kept - most + 1, 1)), last_end)
end

-- Returns a word for one state of the overrides. The length shows an edit by hand that kept the version.
local function state(version, length)
  return redis.sha1hex(version) .. length
end

-- Returns each removed id and added line since a state, and the state that they lead to, if all are known.
local function edits_since(known, version)
  local edits = {}
  for before, after, removed, added in string.gmatch(get(EDITS), '%w+ %d+ (%w+) (%w+) (%w*) ([^\n]*)') do
    if before == known then edits[#edits + 1], known = { removed, added }, after end
  end
  if #edits > 0 and string.sub(known, 1, 40) == state(version, '') then return edits, known end
end

if operation == 'overrides' then
  -- ARGV[3] is the state that the caller has, and ARGV[4] the most bytes that it will take, or ''. The reply
  -- has the version, whether the caller's policies are known, the state, and either the edits or the whole
  -- list. If the list is too long, it has neither.
  local version, has_own = get(VERSION), get(OWN) ~= '' and 1 or 0
  local edits, reached = edits_since(ARGV[3], version)
  if edits then return { now, version, has_own, reached, edits, false } end
  local text = get(OVERRIDES)
  return { now, version, has_own, state(version, #text), {}, #text <= (tonumber(ARGV[4]) or #text) and text }
elseif operation == 'read' then
  return { now, get(OVERRIDES), get(CHANGES), get(POLICIES) }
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
    version = string.sub(redis.sha1hex(string.format('%.0f', now) .. OWN), 1, 12)
    set(VERSION, version, now + VERSION_LIFE)
  end
  return { now, version }
end

-- A change has an id to remove or '', a line to add or '', a line for the changes, and a new version.
-- The reply says whether it was made: the id must be there, and the line must have room.
local removed, added, change, version = ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local text, has_removed = get(OVERRIDES), false
-- The list can be long and Redis waits for us, so it is copied in runs, and not cut into lines.
local runs, run_start, start, count, last_end = {}, 1, 1, 0, select(2, head(added, 1))
while start <= #text do
  local following = (string.find(text, '\n', start, true) or #text) + 1
  local id, ends_at = head(text, start)
  if id == removed or ends_at <= now then
    has_removed = has_removed or id == removed
    runs[#runs + 1], run_start = string.sub(text, run_start, start - 1), following
  else
    count, last_end = count + 1, math.max(last_end, ends_at)
  end
  start = following
end
if (removed ~= '' and not has_removed) or (added ~= '' and count >= MOST_OVERRIDES) then
  return { now, 0 }
end
local kept = run_start == 1 and text or table.concat(runs) .. string.sub(text, run_start)
if added ~= '' then
  kept = kept .. ((kept == '' or string.sub(kept, -1) == '\n') and '' or '\n') .. added
end
local edit = { version, string.format('%.0f', now + EDIT_LIFE), state(get(VERSION), #text), state(version, #kept), removed, added }
set(OVERRIDES, kept, last_end)
set(VERSION, version, math.max(last_end, now + VERSION_LIFE))
extend(CHANGES, { change }, MOST_CHANGES)
extend(EDITS, { table.concat(edit, ' ') }, MOST_EDITS)
return { now, 1 }
