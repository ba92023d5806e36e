-- Takes up to a number of units out of a bucket, once per operation: a withdrawal or a transfer.
-- ARGV: sale, bucket, epoch, operation id, units, and the receiving bucket or '' to withdraw.
-- Returns the units that this operation took, or -1 if the bucket cannot give any.
local op, units, to = ARGV[4], tonumber(ARGV[5]), ARGV[6]
local mark = 'debit:' .. to .. ':' .. op
local state = read_state()
if not state or state.epoch ~= tonumber(ARGV[3]) then return -1 end
local earlier = redis.call('HGET', KEYS[4], mark)
if earlier then return tonumber(earlier) end
if state.fence ~= OPEN or state.stock ~= state.credited - state.debited then return -1 end

local now = now_ms()
local held = to ~= '' and now < state.held_until and state.wanted or 0
units = math.min(units, state.stock - held)
if units <= 0 then return 0 end

state.stock, state.debited = state.stock - units, state.debited + units
local fields = '"op":' .. cjson.encode(op) .. ',"units":' .. int(units)
if to == '' then
  journal(state, ARGV[1], ARGV[2], now, 'withdraw', '{' .. fields .. '}')
else
  journal(state, ARGV[1], ARGV[2], now, 'transfer', '{' .. fields .. ',"to":' .. to .. '}')
  redis.call('HSET', KEYS[1], 'moved', int(state.moved + units))
end
redis.call('HSET', KEYS[4], mark, int(units))
return units
