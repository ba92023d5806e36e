-- Creates a new epoch of a bucket, fenced. Does nothing if the bucket already has this epoch or a later one.
-- ARGV: sale, bucket, epoch, credit id, units, what it adds to the total or ''.
local epoch, units = tonumber(ARGV[3]), tonumber(ARGV[5])
local present = read_state()
if present and present.epoch >= epoch then return 0 end

local fenced = fenced_up_to()
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5])
local fields = {}
for i, name in ipairs(NUMBERS) do fields[2 * i - 1], fields[2 * i] = name, 0 end
redis.call('HSET', KEYS[1], unpack(fields))
redis.call('HSET', KEYS[1], 'v', 1, 'epoch', ARGV[3], 'fence', fenced >= epoch and REPAIRING or LOADING)
local state = { epoch = epoch, seq = 0, stock = units, credited = units, debited = 0 }
journal(state, ARGV[1], ARGV[2], now_ms(), 'credit', cjson.encode({ ARGV[4] }), 1, ARGV[6] ~= '' and ARGV[6])
redis.call('HSET', KEYS[4], ARGV[4], ARGV[5], 'fenced', int(fenced))
return 1
