-- Renews a cure's lease on a sale, or with 0 ms gives it up. One that has run out is never taken back.
-- KEYS: the lease. ARGV: its holder, ms.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
