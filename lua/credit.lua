-- Applies credits that the ledger has issued, each once.
-- ARGV: sale, bucket, epoch, hold in ms, then id, kind, units, cause and buyer for each credit.
-- Returns 1 if the bucket now has them all, or 0 if it cannot take credits of this epoch.
local state = read_state()
if not state or state.fence ~= OPEN or state.epoch ~= tonumber(ARGV[3]) then return 0 end

local ids, records, freed, moved_in = {}, {}, {}, false
for i = 5, #ARGV, 5 do
  local id, kind, units, cause, buyer = ARGV[i], ARGV[i + 1], tonumber(ARGV[i + 2]), ARGV[i + 3], ARGV[i + 4]
  if redis.call('HEXISTS', APPLIED, id) == 0 then
    local n = #ids + 1
    ids[n], records[2 * n - 1], records[2 * n] = id, id, ARGV[i + 2]
    state.stock, state.credited = state.stock + units, state.credited + units
    moved_in = moved_in or kind == 'transfer'
    if kind == 'release' and redis.call('HGET', BUYERS, buyer) == cause then freed[#freed + 1] = buyer end
  end
end
if #ids == 0 then return 1 end

local now = now_ms()
journal(state, ARGV[1], ARGV[2], now, 'credit', cjson.encode(ids))
redis.call('HSET', APPLIED, unpack(records))
if #freed > 0 then redis.call('HDEL', BUYERS, unpack(freed)) end
if moved_in then redis.call('HSET', STATE, 'held_until', int(now + ARGV[4])) end
return 1
