-- The five algorithms, in microseconds. This mirrors src/algorithm, and step.lua follows it.
--
-- A member is an array, laid out as it is stored:
--    1 kind      2 capacity    3 count        4 period   5 margin    6 granted
--    7 void_up_to   8 capped_up_to   9 room
--   10 serial   11 ceiling    12 since       13 until   14 speed    (the allowance)
--   15 to 20: for the buckets tokens, last_refill, fraction, last_over_half, last_nearly_full and
--             burst; for the windows since, current and previous; for the log entries and held
--   21 the log's entries as they are stored: a time and its tokens, in 16 bytes

local floor, ceil, fmod, min, max = math.floor, math.ceil, math.fmod, math.min, math.max
local pack, unpack_from = struct.pack, struct.unpack
local NEVER = math.huge
local BUCKET, LEAKY, FIXED, LOG = 1, 2, 3, 4

-- The quotient and the remainder of a * b / c. It is exact where the product overflows a double.
local function divide(a, b, c)
  local product = a * b
  if product < 2^53 then
    local rest = fmod(product, c)
    return (product - rest) / c, rest
  end
  local small = fmod(a, c)
  local whole, rest, part, carry = (a - small) / c * b, 0, small, 0
  while b > 0 do
    if b % 2 == 1 then
      whole, rest = whole + carry, rest - c + part
      if rest < 0 then rest = rest + c else whole = whole + 1 end
    end
    b, carry, part = floor(b / 2), 2 * carry, part - c + part
    if part < 0 then part = part + c else carry = carry + 1 end
  end
  return whole, rest
end

-- The whole tokens and the parts that a bucket has at `now` beyond its `tokens`.
local function gained(m, now)
  local whole, parts = divide(max(now - m[16], 0), m[3], m[4])
  parts = parts + m[17]
  if parts >= m[4] then return whole + 1, parts - m[4] end
  return whole, parts
end

local function refill(m, now)
  local whole, parts = gained(m, now)
  if m[15] + whole >= m[2] then
    m[15], m[17], m[18], m[19], m[20] = m[2], 0, now, now, 0
  else
    m[15], m[17], m[20] = m[15] + whole, parts, max(m[20] - 64 * (max(now - m[16], 0) * (m[3] / m[4])), 0)
  end
  m[16] = max(m[16], now)
end

-- When a bucket has `cost` tokens. With `is_capped`, what it has now counts only up to its capacity.
local function due(m, cost, now, is_capped)
  local whole, parts = gained(m, now)
  whole = m[15] + whole
  if is_capped and whole >= m[2] then whole, parts = m[2], 0 end
  if whole >= cost then return now end
  local wait, rest = divide(cost - whole, m[4], m[3])
  return max(now, m[16]) + wait + ceil((rest - parts) / m[3])
end

-- A window's start, its count and the previous window's, as they are at `now`.
local function counts(m, now)
  local start = now - fmod(now, m[4])
  if start <= m[15] then return m[15], m[16], m[17] end
  return start, 0, m[1] ~= FIXED and start - m[15] <= m[4] and m[16] or 0
end

-- What a window counts at `now`. A fixed one has no previous count.
local function used(m, now)
  local since, current, previous = counts(m, now)
  local weighted, rest = divide(previous, m[4] - fmod(max(now, since), m[4]), m[4])
  return current + weighted + (rest > 0 and 1 or 0)
end

local function drop_expired(m, now)
  local at, log, span = 1, m[21], m[4] + m[5]
  while at < #log do
    local time, tokens = unpack_from('<dd', log, at)
    if time + span > now then break end
    at, m[15], m[16] = at + 16, m[15] - 1, m[16] - tokens
  end
  if at > 1 then m[21] = log:sub(at) end
end

local function resolution(m) return max(floor((m[4] + m[5]) / 128), 1) end

local function available(m, now)
  if m[1] == BUCKET then return max(min(m[15] + gained(m, now), m[2]), 0) end
  if m[1] ~= LOG then return max(m[3] - used(m, now), 0) end
  local held = m[16]
  for at = 1, #m[21], 16 do
    local time, tokens = unpack_from('<dd', m[21], at)
    if time + m[4] + m[5] > now then break end
    held = held - tokens
  end
  return max(m[3] - held, 0)
end

local function turn(m, cost, now)
  local kind, count, period = m[1], m[3], m[4]
  if kind <= LEAKY then return due(m, kind == BUCKET and cost or 0, now) end
  if kind == LOG then
    local excess, at, time, tokens = m[16] + cost - count, 1, -NEVER, 0
    while excess > 0 do
      time, tokens, at = unpack_from('<dd', m[21], at)
      excess = excess - tokens
    end
    return max(time + period + m[5], now)
  end
  if used(m, now) + cost <= count then return now end
  local since, current, previous = counts(m, now)
  local ends = since - fmod(since, period) + period
  if kind == FIXED then return ends end
  if current + cost <= count then return ends - divide(count - cost - current, period, previous) end
  return ends + period - divide(count - cost, period, current)
end

local function earliest(m, ahead, cost, now)
  local kind, count, period, total = m[1], m[3], m[4], ahead + cost
  if kind == BUCKET then return due(m, total, now, true) end
  if kind == LEAKY then return cost == 0 and now or due(m, ahead, now, true) end
  if kind == LOG then
    local windows, rest = divide(total - 1, 1, count)
    return turn(m, rest + 1, now) + windows * (period + m[5])
  end
  local since, current, previous = counts(m, now)
  local excess = total - max(count - current - min(previous, 1), 0)
  if excess <= 0 then return turn(m, total, now) end
  local ends = since - fmod(since, period) + period
  if kind == FIXED then return ends + divide(excess - 1, 1, count) * period end
  local wait, rest = divide(excess - 1, period, max(count - 1, 1))
  return ends + wait + (rest > 0 and 1 or 0)
end

local function take(m, cost, now, has_waited)
  local kind = m[1]
  if kind <= LEAKY and has_waited then
    -- The wait was rounded up to a whole tick, and the refill of that sliver is kept.
    local needed, whole, parts = kind == BUCKET and cost or 0, gained(m, now)
    local over = m[15] + whole - needed
    local is_sliver = m[15] < needed and over >= 0 and over * m[4] + parts < m[3]
    refill(m, now)
    if is_sliver then m[15], m[17] = needed + over, parts end
    m[15], m[20] = m[15] - cost, m[20] + cost
  elseif kind <= LEAKY then
    refill(m, now)
    if m[15] > 0.5 * m[2] then m[18] = now end
    if m[15] > 0.75 * m[2] then m[19] = now end
    m[15], m[20] = m[15] - cost, m[20] + cost
  elseif kind == LOG then
    drop_expired(m, now)
    local log, entries, slot = m[21], m[15], resolution(m)
    local newest, tokens = unpack_from('<dd', entries > 0 and log:sub(-16) or pack('<dd', -NEVER, 0))
    if newest >= now or entries > 2 * m[3]
      or (entries >= 64 and newest - fmod(newest, slot) == now - fmod(now, slot)) then
      m[21] = log:sub(1, -17) .. pack('<dd', max(newest, now), tokens + cost)
    else
      m[15], m[21] = entries + 1, log .. pack('<dd', now, cost)
    end
    m[16] = m[16] + cost
  else
    m[15], m[16], m[17] = counts(m, now)
    m[16] = m[16] + cost
  end
end

local function refund(m, tokens, cost, granted, now)
  local kind, capacity = m[1], m[2]
  if kind == LEAKY and m[19] > granted then return end
  if kind <= LEAKY then
    local refilled = m[16] <= granted and 0 or max(now - granted, 0) * (m[3] / m[4])
    refill(m, now)
    if kind == BUCKET then
      local room_at_peak = m[19] > granted and 0 or m[18] > granted and 0.25 * capacity or 0.5 * capacity
      local own_share = min(max(cost - 64 * refilled, 0), m[20])
      local room = min(max(cost - refilled, room_at_peak), capacity - m[15] - (m[20] - own_share))
      tokens = min(tokens, max(ceil(room - 1e-6), 0))
      m[20] = m[20] - min(own_share, tokens)
    end
    m[15] = m[15] + tokens
    if m[15] >= capacity then refill(m, now) end
  elseif kind ~= LOG then
    if kind ~= FIXED then m[15], m[16], m[17] = counts(m, now) end
    if granted >= m[15] then m[16] = max(m[16] - tokens, 0) end
  elseif granted + m[4] + m[5] > now then
    local log, at = m[21], #m[21] + 1
    while at > 1 and unpack_from('<d', log, at - 16) >= granted do at = at - 16 end
    if at > #log then return end
    local time, held = unpack_from('<dd', log, at)
    if time > granted + resolution(m) then return end
    local entry = tokens < held and pack('<dd', time, held - tokens) or ''
    m[15], m[16] = m[15] - (tokens < held and 0 or 1), m[16] - min(tokens, held)
    m[21] = log:sub(1, at - 1) .. entry .. log:sub(at + 16)
  end
end

local function lower_to(m, remaining, now)
  if m[1] == LEAKY or remaining >= m[2] then return end
  local room = remaining - available(m, now)
  if room <= 0 then
    m[7] = m[6]
  else
    m[8], m[9] = m[6], m[8] == m[6] and min(m[9], room) or room
  end
  if m[1] == BUCKET then
    refill(m, now)
    if m[15] >= remaining then m[15], m[17] = remaining, 0 end
  elseif room < 0 then
    take(m, -room, now)
  end
end

local function migrate(m, capacity, count, period, margin, now)
  if m[2] == capacity and m[3] == count and m[4] == period and m[5] == margin then return end
  local kind, start = m[1], now - fmod(now, period)
  if kind <= LEAKY then
    refill(m, now)
    m[17], m[20] = divide(m[17], period, m[4]), 0
  elseif kind == LOG then
    drop_expired(m, now)
  elseif kind == FIXED or period ~= m[4] then
    m[15], m[16], m[17] = max(counts(m, now), start), used(m, now), 0
  end
  m[2], m[3], m[4], m[5] = capacity, count, period, margin
  if kind <= LEAKY then refill(m, now) end
end
