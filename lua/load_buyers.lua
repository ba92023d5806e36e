-- Gives a bucket that is loading some of its live buyers back.
-- ARGV: sale, bucket, epoch, then each buyer and their holding.
local state = read_state()
if not state or state.epoch ~= tonumber(ARGV[3]) or state.fence ~= LOADING then return 0 end
redis.call('HSET', KEYS[2], unpack(ARGV, 4))
return 1
