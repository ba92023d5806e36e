-- Applies credits that the ledger has issued, each once.
-- ARGV: sale, bucket, epoch, hold in ms, then for each credit its id, kind, units, what it adds to the total or '',
-- and its number of orders to free,
-- followed by the id and the buyer of each of those.
-- Returns 1 if the bucket now has them all, or 0 if it cannot take credits of this epoch.
local state = read_state()
if not state or state.fence ~= OPEN or state.epoch ~= tonumber(ARGV[3]) then return 0 end

local holdings = {}
local function free(order, buyer)
  local live = holdings[buyer] or orders_in(redis.call('HGET', KEYS[2], buyer))
  for place, held in ipairs(live) do
    if held[1] == order then
      table.remove(live, place)
      holdings[buyer] = live
      return
    end
  end
end

local ids, records, adds, moved_in, at = {}, {}, {}, false, 5
while at <= #ARGV do
  local id, kind, units, following = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2]), at + 5 + 2 * ARGV[at + 4]
  if redis.call('HEXISTS', KEYS[4], id) == 0 then
    local n = #ids + 1
    ids[n], records[2 * n - 1], records[2 * n] = id, id, ARGV[at + 2]
    state.stock, state.credited = state.stock + units, state.credited + units
    moved_in = moved_in or kind == 'transfer'
    if ARGV[at + 3] ~= '' then adds[#adds + 1] = ARGV[at + 3] end
    for i = at + 5, following - 1, 2 do free(ARGV[i], ARGV[i + 1]) end
  end
  at = following
end
if #ids == 0 then return 1 end

local now, gone = now_ms(), {}
journal(state, ARGV[1], ARGV[2], now, 'credit', cjson.encode(ids), 1, adds[1] and table.concat(adds, ','))
redis.call('HSET', KEYS[4], unpack(records))
for buyer, live in pairs(holdings) do
  if #live == 0 then gone[#gone + 1] = buyer else redis.call('HSET', KEYS[2], buyer, holding_of(live)) end
end
if #gone > 0 then redis.call('HDEL', KEYS[2], unpack(gone)) end
if moved_in then redis.call('HSET', KEYS[1], 'held_until', int(now + ARGV[4])) end
return 1
