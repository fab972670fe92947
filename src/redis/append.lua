-- Appends one request to a limit's journal. It knows no algorithm: src/store/protocol/journal/
-- has the layout, and every process works out for itself what the journal means.
--
-- KEYS[1]  the limit
-- ARGV[1]  a tag, two bounds for the value's life, and the entry; without it, this only reads
-- ARGV[2]  the mark of an entry
-- ARGV[3]  an expiry and a record, which stand for all up to that entry
-- Returns  the time, and the value

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local stamp, value = struct.pack('<d', now), redis.call('GET', KEYS[1])
local entry, mark, fold = ARGV[1], ARGV[2], ARGV[3]
if not entry then return stamp .. (value or '') end

local tag, adds, most = struct.unpack('<c5dd', entry)
local expires, body = 0, '\0'
if value and value:sub(1, 5) == tag then
  local _, last = value:find(mark, 14, true)
  if #mark == 16 and last then
    expires, body = struct.unpack('<d', fold), fold:sub(9) .. value:sub(last + 1)
  else
    body = value:sub(14)
  end
  if last ~= #value then expires = math.max(expires, (struct.unpack('<d', value, 6))) end
elseif value and #mark == 9 and value:sub(1, 9) == mark then
  expires, body = struct.unpack('<d', fold), value
elseif value then
  return stamp .. value
end

expires = math.max(expires, math.min(math.max(expires, now) + adds, now + most))
value = tag .. struct.pack('<d', expires) .. body .. entry:sub(22) .. stamp
redis.call('SET', KEYS[1], value, 'PX', ('%.0f'):format((expires - now) / 1000 + 1000))
return stamp .. value
