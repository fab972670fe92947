-- One token bucket, in microseconds on the server's clock. It mirrors algorithm/bucket.rs.
--
-- KEYS[1]  the bucket
-- ARGV[1]  capacity, count, period; then a verb and two numbers for each call
-- Returns  the time, then for each call its wait, which is negative if it was refused
--
-- All numbers travel and are stored as doubles, which takes a quarter less time than text.

local floor, ceil, fmod, min, max = math.floor, math.ceil, math.fmod, math.min, math.max
local LONGEST, LOWEST = 2^52, -2^53

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local new_capacity, new_count, new_period, cursor = struct.unpack('<ddd', ARGV[1])

-- The balance is `tokens` plus the refill since `anchor`. Nothing is granted before `at`, which is
-- later than now during a pause, or if the server's clock has stepped back. `turn` is the last one
-- that was given out.
local capacity, count, period = new_capacity, new_count, new_period
local tokens, anchor, at, turn, last_full, expires = capacity, now, now, 0, now, 0

local stored = redis.call('GET', KEYS[1])
if stored then
  if #stored ~= 73 or stored:byte() ~= 1 then
    return redis.error_reply('FORMAT the key holds no bucket of format version 1')
  end
  capacity, count, period, tokens, anchor, at, turn, last_full, expires =
    struct.unpack('<xddddddddd', stored)
  at = max(at, now)
end

-- x * top / bottom, split so that the product stays exact in a double.
local function scale(x, top, bottom, round)
  local rest = fmod(x, bottom)
  return (x - rest) / bottom * top + round(rest * top / bottom)
end
local function balance(when) return tokens + scale(when - anchor, count, period, floor) end
local function due(cost)
  return min(anchor + scale(cost - tokens, period, count, ceil), now + LONGEST)
end
local function cap()
  if balance(at) >= capacity then tokens, anchor, last_full = capacity, at, max(last_full, now) end
end

-- The last caller's limit governed the past, and this caller's governs from here on.
cap()
local changed = capacity ~= new_capacity or count ~= new_count or period ~= new_period
if count ~= new_count or period ~= new_period then
  -- Reserved turns keep their times. A debt beyond them and a fraction of a token carry over.
  local from = max(at, turn)
  local whole = from > at and min(balance(from), 0) or balance(from)
  local since = floor(max(from - due(whole), 0) * count / period * new_period / new_count)
  tokens, anchor = whole, from - since
end
capacity, count, period = new_capacity, new_count, new_period
if changed then cap() end

local replies = { struct.pack('<d', now) }
while cursor <= #ARGV[1] do
  local verb, amount, detail, after = struct.unpack('<sdd', ARGV[1], cursor)
  local wait = 0
  if verb == 'take' or verb == 'peek' then
    wait = max(at, due(amount)) - now
    if verb == 'peek' or wait > detail then
      wait = -wait
    else
      tokens, turn, changed = tokens - amount, now + wait, true
      if amount == capacity then last_full = turn end
    end
  elseif verb == 'owe' then
    tokens, changed = max(tokens - amount, LOWEST), true
  elseif verb == 'refund' then
    -- Below zero, turns are reserved, and a refund would give one of them out twice.
    if detail >= last_full and balance(at) >= 0 and balance(at) < capacity then
      tokens, changed = tokens + amount, true
      cap()
    end
  elseif verb == 'pause' and now + amount > at then
    anchor, at, changed = anchor + (now + amount - at), now + amount, true
  end
  replies[#replies + 1], cursor = struct.pack('<d', wait), after
end

if changed then
  local periods = max(floor((at - anchor) / period), 0)
  tokens, anchor = tokens + periods * count, anchor + periods * period
  expires = max(expires, floor(max(at, due(capacity)) / 1000) + 1)
  local state = struct.pack('<Bddddddddd', 1,
    capacity, count, period, tokens, anchor, at, turn, last_full, expires)
  redis.call('SET', KEYS[1], state, 'PXAT', ('%d'):format(expires))
end
return table.concat(replies)
