-- Checks, deducts, records and journals a batch of orders.
-- ARGV: sale, bucket, the orders as the journal holds them, their number, their units or 0 if a buyer comes twice,
-- the entry's format version, the run ids of the servers that may sell or '' for any,
-- then for each order its buyer and the holding that it alone makes, then the stems of their ids.
-- Returns this server's run id, the new journal entry or '', stock, epoch and seq. Unless all are accepted,
-- it also returns an answer per order: a code, or the buyer's earlier order id.
local ACCEPTED, SHORT, NOT_OPEN, BACKLOGGED, BROKEN, OVER_LIMIT, NEW_PRIMARY = 0, 1, 2, 3, 4, 5, 6
local DEMAND_LASTS_MS = 3000

local count, units, buyers = tonumber(ARGV[4]), tonumber(ARGV[5]), {}
for i = 1, count do buyers[i] = ARGV[2 * i + 6] end
local held = redis.call('HMGET', KEYS[2], unpack(buyers))
local state, now = read_state(), now_ms()

local info = redis.pcall('INFO', 'server')
-- The plain search spares the slower pattern most of the text.
local server = type(info) == 'string' and info:match('run_id:(%x+)', info:find('run_id:', 1, true)) or ''

local refusal
if not state or state.fence ~= OPEN or state.stock ~= state.credited - state.debited
    or not is_type(redis.call('TYPE', KEYS[5]), 'set') then
  refusal = BROKEN
elseif state.pauses % 2 == 1 or now < state.opens_at or now >= state.closes_at then
  refusal = NOT_OPEN
elseif ARGV[7] ~= '' and not ARGV[7]:find(server, 1, true) then
  -- After a restart or a failover, this bucket may have forgotten orders that buyers were promised.
  refusal = NEW_PRIMARY
end

local entry = ''
local function record(orders, ...)
  entry = journal(state, ARGV[1], ARGV[2], now, 'deduct', orders, ARGV[6])
  redis.call('HSET', KEYS[2], ...)
  redis.call('SADD', KEYS[5], unpack(ARGV, 2 * count + 8))
end

-- Fast path: under heavy load nearly every batch is accepted whole, so its orders need not be decoded.
local fits = not refusal and units > 0 and units <= state.stock and state.debited + units - state.arrived <= state.cap
for i = 1, count do fits = fits and not held[i] end
if fits then
  state.stock, state.debited = state.stock - units, state.debited + units
  record(ARGV[3], unpack(ARGV, 8, 2 * count + 7))
  return { server, entry, state.stock, state.epoch, state.seq, {} }
end

-- Checks a new order against the buyer's live orders. Returns the answer if they decide it.
local function verdict_of(live, id, quantity, limit)
  local twin, total = nil, quantity
  for _, order in ipairs(live) do
    -- The same order id means that this call is a retry.
    if order[1] == id then return ACCEPTED end
    if not limit or order[3] == '' or order[3] == limit[1] then twin = twin or order[1] end
    total = total + order[2]
  end
  return twin or (limit and total > limit[2] and OVER_LIMIT)
end

local answers, orders, records, holdings, wanted = {}, {}, {}, {}, 0
for i, order in ipairs(cjson.decode(ARGV[3])) do
  local id, buyer, quantity, limit = unpack(order)
  local live = holdings[buyer] or orders_in(held[i])
  holdings[buyer] = live
  local verdict = verdict_of(live, id, quantity, limit)
  if verdict then
    answers[i] = verdict
  elseif refusal then
    answers[i] = refusal
  elseif quantity > state.stock then
    answers[i] = SHORT
    if wanted == 0 or quantity < wanted then wanted = quantity end
  elseif state.debited - state.arrived >= state.cap then
    answers[i] = BACKLOGGED
  else
    answers[i], live[#live + 1] = ACCEPTED, { id, quantity, limit and limit[1] or '' }
    state.stock, state.debited = state.stock - quantity, state.debited + quantity
    local n = #orders + 1
    orders[n], records[2 * n - 1], records[2 * n] = order, buyer, holding_of(live)
  end
end

if #orders > 0 then record(cjson.encode(orders), unpack(records)) end
if wanted > 0 then
  -- Record the smallest waiting order, so that an order too large for the sale does not block the others.
  local smaller_waits = now - state.wanted_at < DEMAND_LASTS_MS and state.wanted > state.stock
    and state.wanted < wanted
  if not smaller_waits then redis.call('HSET', KEYS[1], 'wanted', int(wanted), 'wanted_at', int(now)) end
end
if refusal then return { server, entry, 1, 0, 0, answers } end
return { server, entry, state.stock, state.epoch, state.seq, answers }
