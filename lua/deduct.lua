-- Checks, deducts, records and journals a batch of orders.
-- ARGV: sale, bucket, then order id, buyer and quantity for each order.
-- Returns stock, epoch, seq, and an answer per order: a code, or the buyer's earlier order id.
local ACCEPTED, SHORT, NOT_OPEN, BACKLOGGED, BROKEN = 0, 1, 2, 3, 4
local DEMAND_LASTS_MS = 3000

local count = (#ARGV - 2) / 3
local buyers = {}
for i = 1, count do buyers[i] = ARGV[3 * i + 1] end
local held = redis.call('HMGET', BUYERS, unpack(buyers))
local state, now = read_state(), now_ms()

local refusal
if not state or state.fence ~= OPEN or state.stock ~= state.credited - state.debited
    or not has_type(UNBOOKED, 'set') then
  refusal = BROKEN
elseif state.pauses % 2 == 1 or now < state.opens_at or now >= state.closes_at then
  refusal = NOT_OPEN
end

local answers, orders, ids, records, taken, wanted = {}, {}, {}, {}, {}, 0
for i = 1, count do
  local id, buyer, quantity = ARGV[3 * i], buyers[i], tonumber(ARGV[3 * i + 2])
  local earlier = held[i] or taken[buyer]
  if earlier then
    -- The same id means that this very call was sent again.
    answers[i] = earlier == id and ACCEPTED or earlier
  elseif refusal then
    answers[i] = refusal
  elseif quantity > state.stock then
    answers[i] = SHORT
    if wanted == 0 or quantity < wanted then wanted = quantity end
  elseif state.debited - state.arrived >= state.cap then
    answers[i] = BACKLOGGED
  else
    answers[i], taken[buyer] = ACCEPTED, id
    state.stock, state.debited = state.stock - quantity, state.debited + quantity
    local n = #ids + 1
    orders[n], ids[n], records[2 * n - 1], records[2 * n] = { id, buyer, quantity }, id, buyer, id
  end
end

if #ids > 0 then
  journal(state, ARGV[1], ARGV[2], now, '{"deduct":' .. cjson.encode(orders) .. '}')
  redis.call('HSET', BUYERS, unpack(records))
  redis.call('SADD', UNBOOKED, unpack(ids))
end
if wanted > 0 then
  -- The smallest waiting order is recorded, so one that the sale cannot fill blocks no other.
  local smaller_waits = now - state.wanted_at < DEMAND_LASTS_MS and state.wanted > state.stock
    and state.wanted < wanted
  if not smaller_waits then redis.call('HSET', STATE, 'wanted', int(wanted), 'wanted_at', int(now)) end
end
if refusal then return { 1, 0, 0, answers } end
return { state.stock, state.epoch, state.seq, answers }
