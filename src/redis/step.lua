
-- What the store does with one request. This mirrors src/store/step.rs, which explains it.
--
-- KEYS[i]  a limit's record
-- ARGV[i]  the request for it
-- Returns  the answer to each
--
-- All numbers travel and are stored as doubles, which takes a quarter less time than text.

local HORIZON, LEAD, POLL, LEASE, LINGER, KEEP_CHANGE = 30000, 10000, 150000, 1e6, 1e6, 864e8
local DONE, LOST, LATE, FORMAT, OTHER_ALGORITHM = 0, 1, 2, 3, 4
local HEADER, MEMBER = '<Bdddddddddddddd', '<dddddddddddddddddddd'
local STRIDES = { [0] = 100, 10, 1 }
local COSTS = { 'd', 'dd', 'ddd', 'dddd' }

-- The record at hand. A claim is client, priority, arrival, ask_at, weight, and then its costs.
local members, born, revision, seen, cursor, expires, paused_until, fingerprint, stated_at
local shares, claims, senders

-- Reads format version 1, which is a token bucket that reserved turns any distance ahead.
local function read_version_1(stored, clock)
  local capacity, count, period, tokens, anchor, at, _, last_full, expires_ms = unpack_from('<xddddddddd', stored)
  local m = { BUCKET, capacity, count, period, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, tokens, anchor, 0, last_full, last_full, 0, '' }
  members, born, revision, seen, cursor, expires = { m }, 0, 0, clock, clock, expires_ms * 1000
  paused_until, fingerprint, stated_at, shares, claims, senders = 0, 0, 0, { [0] = 0, 0, 0 }, {}, ''
  if at > clock then
    refill(m, at)
    paused_until = at
  end
end

local function read(stored)
  local version, count, low, normal, high, claim_count, sender_count, at
  version, count, born, revision, seen, cursor, expires, paused_until, fingerprint, stated_at,
    low, normal, high, claim_count, sender_count, at = unpack_from(HEADER, stored)
  assert(version == 2 and COSTS[count])
  members, shares, claims = {}, { [0] = low, normal, high }, {}
  for index = 1, count do
    local m = { unpack_from(MEMBER, stored, at) }
    assert(m[3] >= 1 and m[4] >= 1 and m[3] + m[4] < NEVER)
    at, m[21] = m[21], ''
    if m[1] == LOG then
      m[21], at = stored:sub(at, at + 16 * m[15] - 1), at + 16 * m[15]
    end
    members[index] = m
  end
  for index = 1, claim_count do
    claims[index] = { unpack_from('<ddddd' .. COSTS[count], stored, at) }
    at = claims[index][6 + count]
  end
  senders = stored:sub(at)
  assert(at + 16 * sender_count == #stored + 1)
end

local function write()
  local bytes = pack(HEADER, 2, #members, born, revision, seen, cursor, expires, paused_until,
    fingerprint, stated_at, shares[0], shares[1], shares[2], #claims, #senders / 16)
  for index = 1, #members do
    bytes = bytes .. pack(MEMBER, unpack(members[index], 1, 20)) .. members[index][21]
  end
  if #claims == 0 then return bytes .. senders end
  local parts, format = {}, '<ddddd' .. COSTS[#members]
  for index = 1, #claims do parts[index] = pack(format, unpack(claims[index])) end
  return bytes .. table.concat(parts) .. senders
end

local function set_pause(ends)
  paused_until = ends
  for _, m in ipairs(members) do
    if m[1] <= LEAKY then
      refill(m, cursor)
      m[16], m[20] = ends, 0
    end
  end
end

local function apply_changes(request, at, count, client)
  local name, done = pack('<d', client), 0
  local found = senders:find(name, 1, true)
  if found then
    done, senders = unpack_from('<d', senders, found + 8), senders:sub(1, found - 1) .. senders:sub(found + 16)
  end
  senders = senders:sub(-63 * 16) .. name .. pack('<d', max(unpack_from('<d', request, at + 56 * (count - 1)), done))
  for _ = 1, count do
    local number, verb, member, a, b, c, d
    number, verb, member, a, b, c, d, at = unpack_from('<ddddddd', request, at)
    local m = members[member + 1]
    if number <= done then
      -- It was sent before.
    elseif verb == 1 then -- Settle: the grant's time, cost and serial, and the actual cost.
      local tokens, debt = max(b - d, 0), max(d - b, 0)
      if c > m[10] and m[13] > 0 then m[11] = max(m[11] + tokens - debt, 0) end
      if c <= m[7] then
        tokens = 0
      elseif c <= m[8] then
        tokens = min(tokens, m[9])
        m[9] = m[9] - tokens
      end
      if tokens > 0 then refund(m, tokens, b, a, cursor) end
      if debt > 0 then take(m, debt, cursor) end
    elseif verb == 2 then -- Pause for a span.
      if seen + a > max(cursor, paused_until) then set_pause(seen + a) end
    elseif verb == 3 then -- Resume.
      if paused_until > cursor then set_pause(cursor) end
    elseif verb == 4 then -- Lower to a count.
      lower_to(m, a, cursor)
    elseif min(a, m[6]) >= m[10] then -- Allow: the serial, the tokens, the reset and the speed.
      m[10] = min(a, m[6])
      m[11], m[12], m[13], m[14] = m[10] + b, seen, seen + c, d
    end
  end
end

-- When an offer fits, alone or behind the costs `ahead`. An offer is waits, arrival, weight, costs.
local function fits_at(offer, ahead)
  local from = max(cursor, paused_until)
  local time = from
  for index = 1, #members do
    local m, cost, before = members[index], offer[3 + index], ahead and ahead[index] or 0
    if cost + before > 0 then
      time = max(time, ahead and earliest(m, before, cost, from) or turn(m, cost, from))
      local short = m[6] + before + cost - m[11]
      if short > 0 and m[13] > time then time = max(time, min(m[13], m[12] + ceil(short / m[14]))) end
    end
  end
  return time
end

local function claims_ahead(offer, priority, client)
  local ahead, weights, weight = {}, { [0] = 0, 0, 0 }, offer[3]
  local function is_older(claim) return claim[3] < offer[2] or (claim[3] == offer[2] and claim[1] < client) end
  for _, claim in ipairs(claims) do
    if claim[2] == priority and is_older(claim) then weight = weight + claim[5] end
  end
  local rank = shares[priority] + weight * STRIDES[priority]
  for _, claim in ipairs(claims) do
    local other = claim[2]
    weights[other] = weights[other] + claim[5]
    local its = shares[other] + weights[other] * STRIDES[other]
    if offer[1] == 0 or (other == priority and is_older(claim))
      or (other ~= priority and (its < rank or (its == rank and other > priority))) then
      ahead[#ahead + 1] = claim
    end
  end
  return ahead
end

-- Whether the offer may have its turn now, and that turn or when it will fit behind those ahead.
local function admit(offer, priority, client)
  for index = 1, #members do
    if members[index][1] ~= LEAKY and offer[3 + index] > members[index][2] then return false, NEVER end
  end
  local horizon, own = seen + offer[1] * HORIZON, fits_at(offer)
  if #claims == 0 then return own <= horizon, own end
  local ahead, sum = claims_ahead(offer, priority, client), { 0, 0, 0, 0 }
  local function add(claim)
    for index = 1, #members do sum[index] = sum[index] + claim[5 + index] end
  end
  for _, claim in ipairs(ahead) do add(claim) end
  local in_all = max(own, fits_at(offer, sum))
  if in_all <= horizon then return true, own end
  if offer[1] == 0 or own > horizon then return false, in_all end
  sum = { 0, 0, 0, 0 }
  for _, claim in ipairs(ahead) do
    add(claim)
    if max(own, fits_at(offer, sum)) > max(horizon, claim[4] + LEAD) then return false, in_all end
  end
  return true, own
end

local function grant(offer, priority, time, has_waited)
  for index = 1, #members do
    local m, cost = members[index], offer[3 + index]
    if cost > 0 then take(m, cost, time, has_waited) end
    m[6] = m[6] + cost
  end
  cursor, shares[priority] = time, shares[priority] + offer[3] * STRIDES[priority]
  local passed = max(shares[priority], 0)
  shares[priority] = shares[priority] - passed
  for other = 0, #claims > 0 and 2 or -1 do
    for _, claim in ipairs(other ~= priority and claims or {}) do
      if claim[2] == other then
        shares[other] = shares[other] - passed
        break
      end
    end
  end
end

-- Leaves a claim for the offer at `at`, and for those before `ends` that share its arrival.
local function leave_claim(request, at, ends, priority, client, ask_at)
  local format, claim = '<ddd' .. COSTS[#members], nil
  while at < ends do
    local offer = { unpack_from(format, request, at) }
    if offer[1] == 0 or (claim and offer[2] ~= claim[3]) then break end
    claim = claim or { client, priority, offer[2], ask_at, 0, 0, 0, 0, 0 }
    for index = 0, #members do claim[5 + index] = claim[5 + index] + offer[3 + index] end
    at = offer[4 + #members]
  end
  if not claim then return end
  local position = #claims + 1
  while position > 1 and claims[position - 1][3] > claim[3] do position = position - 1 end
  table.insert(claims, position, claim)
end

-- Gives whether anything changed, and the position and the turn of each offer that got one.
local function serve(request, first, counts_by_priority, client)
  local has_changed, has_waited, turns = false, false, ''
  for index = #claims, 1, -1 do
    has_waited = has_waited or claims[index][1] == client
    if claims[index][1] == client or claims[index][4] + LEASE <= seen then
      table.remove(claims, index)
      has_changed = true
    end
  end
  local format, width = '<ddd' .. COSTS[#members], 8 * (3 + #members)
  local at = first + width * counts_by_priority[2]
  -- A priority's own claim is gone again before it is served, so the highest here needs none.
  for priority = 1, 0, -1 do
    local ends = at + width * counts_by_priority[priority]
    if at > first then leave_claim(request, at, ends, priority, client, seen) end
    at = ends
  end
  at = first
  for priority = 2, 0, -1 do
    local ends = at + width * counts_by_priority[priority]
    for index = #claims, 1, -1 do
      if claims[index][1] == client and claims[index][2] == priority then table.remove(claims, index) end
    end
    while at < ends do
      local offer = { unpack_from(format, request, at) }
      local is_admitted, time = admit(offer, priority, client)
      if is_admitted then
        grant(offer, priority, time, has_waited or time > seen)
        turns, has_changed = turns .. pack('<dd', (at - first) / width, time), true
      elseif offer[1] == 1 then
        leave_claim(request, at, ends, priority, client, min(time - LEAD, seen + POLL))
        has_changed = true
        break
      end
      at = at + width
    end
    at = ends
  end
  if #claims == 0 then shares[0], shares[1], shares[2] = 0, 0, 0 end
  return has_changed, turns
end

local function as_new_at()
  local time = paused_until
  for index = 1, #members do
    local m = members[index]
    time = max(time, turn(m, m[2], cursor), m[13])
  end
  for index = 1, #claims do time = max(time, claims[index][4]) end
  return min(time, seen + 2^51)
end

-- Gives the answer's status, its turns, and whether the record has to be stored.
local function step(stored, request, clock)
  local count, client, valid_until, known_born, known_revision, known_expires, wanted_print,
    wanted_at, is_change, change_count, high, normal, low, specs = unpack_from('<ddddddddddddd', request)
  if not stored then
    members, born, revision, seen, cursor, expires = {}, clock, 0, clock, clock, 0
    paused_until, fingerprint, stated_at, shares, claims, senders = 0, 0, 0, { [0] = 0, 0, 0 }, {}, ''
    for index = 1, count do
      local kind, capacity, tokens, period, margin = unpack_from('<ddddd', request, specs + 40 * (index - 1))
      members[index] = { kind, capacity, tokens, period, margin, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        kind <= LEAKY and capacity or 0, 0, 0, 0, 0, 0, '' }
    end
  elseif #stored == 73 and stored:byte() == 1 then
    read_version_1(stored, clock)
  else
    read(stored)
  end
  if #members ~= count then return OTHER_ALGORITHM end
  for index = 1, count do
    if members[index][1] ~= unpack_from('<d', request, specs + 40 * (index - 1)) then return OTHER_ALGORITHM end
  end
  if clock < known_expires and (not stored or born ~= known_born or revision < known_revision) then
    return LOST, ''
  end
  seen = max(seen, clock)
  cursor = max(cursor, seen)

  local has_changed, turns = change_count > 0, ''
  if not stored or ((is_change == 1 or wanted_print ~= fingerprint) and wanted_at > stated_at) then
    for index = 1, count do
      local capacity, tokens, period, margin = unpack_from('<dddd', request, specs + 40 * index - 32)
      migrate(members[index], capacity, tokens, period, margin, cursor)
    end
    fingerprint, stated_at = wanted_print, wanted_at
    if is_change == 1 then expires = max(expires, seen + KEEP_CHANGE) end
    has_changed = has_changed or is_change == 1 or stored ~= false
  end
  local changes = specs + 40 * count
  if change_count > 0 then apply_changes(request, changes, change_count, client) end
  if clock <= valid_until then
    local has_served
    has_served, turns = serve(request, changes + 56 * change_count, { [0] = low, normal, high }, client)
    has_changed = has_changed or has_served
  end
  if has_changed then revision, expires = revision + 1, max(expires, as_new_at() + LINGER) end
  return clock <= valid_until and DONE or LATE, turns, has_changed
end

local time = redis.call('TIME')
local clock, answers = time[1] * 1000000 + time[2], {}
for index = 1, #KEYS do
  -- A key of another type gives a table, and a damaged record fails an assertion.
  local stored = redis.pcall('GET', KEYS[index])
  if type(stored) == 'table' and not stored.err:find('WRONGTYPE') then return stored end
  local is_readable, status, turns, has_changed = pcall(step, stored, ARGV[index], clock)
  if is_readable and turns then
    local record = write()
    if has_changed then
      redis.call('SET', KEYS[index], record, 'PX', ('%.0f'):format((expires - clock) / 1000 + 2))
    end
    answers[index] = pack('<ddd', status, clock, #turns / 16) .. turns .. record
  else
    answers[index] = pack('<d', is_readable and status or FORMAT)
  end
end
return answers
