-- Renews a lease, or with 0 ms gives it up. Returns whether the holder had it.
-- KEYS: the lease. ARGV: its holder, ms, and '1' to take it first if it is free.
if ARGV[3] == '1' then redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) end
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
