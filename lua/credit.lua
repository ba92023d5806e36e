-- Applies credits that the ledger has issued, each once.
-- ARGV: sale, bucket, epoch, hold in ms, then for each credit its id, kind, units and number of orders to free,
-- followed by the id and the buyer of each of those.
-- Returns 1 if the bucket now has them all, or 0 if it cannot take credits of this epoch.
local state = read_state()
if not state or state.fence ~= OPEN or state.epoch ~= tonumber(ARGV[3]) then return 0 end

local holdings = {}
local function free(order, buyer)
  local live = holdings[buyer] or orders_in(redis.call('HGET', BUYERS, buyer))
  for place, held in ipairs(live) do
    if held[1] == order then
      table.remove(live, place)
      holdings[buyer] = live
      return
    end
  end
end

local ids, records, moved_in, at = {}, {}, false, 5
while at <= #ARGV do
  local id, kind, units, following = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2]), at + 4 + 2 * ARGV[at + 3]
  if redis.call('HEXISTS', APPLIED, id) == 0 then
    local n = #ids + 1
    ids[n], records[2 * n - 1], records[2 * n] = id, id, ARGV[at + 2]
    state.stock, state.credited = state.stock + units, state.credited + units
    moved_in = moved_in or kind == 'transfer'
    for i = at + 4, following - 1, 2 do free(ARGV[i], ARGV[i + 1]) end
  end
  at = following
end
if #ids == 0 then return 1 end

local now, gone = now_ms(), {}
journal(state, ARGV[1], ARGV[2], now, 'credit', cjson.encode(ids))
redis.call('HSET', APPLIED, unpack(records))
for buyer, live in pairs(holdings) do
  if #live == 0 then gone[#gone + 1] = buyer else redis.call('HSET', BUYERS, buyer, holding_of(live)) end
end
if #gone > 0 then redis.call('HDEL', BUYERS, unpack(gone)) end
if moved_in then redis.call('HSET', STATE, 'held_until', int(now + ARGV[4])) end
return 1
