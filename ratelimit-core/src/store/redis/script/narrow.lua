-- Replaces `pack` and `read` with ones that take an integer of five to seven bytes as two.
local native_pack, native_read, LOW = pack, read, 2 ^ 32
local layouts = {}

-- Returns the format to use in place of this one, and whether each of its fields is in two parts.
local function layout(format)
  if not layouts[format] then
    local is_wide = {}
    local narrow = string.gsub(format, '(%a)(%d*)', function(letter, size)
      is_wide[#is_wide + 1] = letter == 'I' and tonumber(size) > 4
      return is_wide[#is_wide] and 'I' .. size - 4 .. 'I4'
    end)
    layouts[format] = { narrow, is_wide }
  end
  return unpack(layouts[format])
end

function pack(format, ...)
  if not string.find(format, 'I[5-7]') then return native_pack(format, ...) end
  local parts, narrow, is_wide = {}, layout(format)
  for position, field in ipairs({ ... }) do
    if is_wide[position] then parts[#parts + 1] = floor(field / LOW) end
    parts[#parts + 1] = is_wide[position] and field % LOW or field
  end
  return native_pack(narrow, unpack(parts))
end

function read(format, bytes, start)
  if not string.find(format, 'I[5-7]') then return native_read(format, bytes, start) end
  local fields, narrow, is_wide = {}, layout(format)
  local parts, at = { native_read(narrow, bytes, start) }, 1
  while parts[at] do
    local has_two = is_wide[#fields + 1]
    fields[#fields + 1] = has_two and parts[at] * LOW + parts[at + 1] or parts[at]
    at = at + (has_two and 2 or 1)
  end
  return unpack(fields)
end
