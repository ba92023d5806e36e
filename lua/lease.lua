-- Takes or renews a lease. It only saves work: every role is safe to run twice.
-- KEYS: the lease. ARGV: holder, ms.
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
