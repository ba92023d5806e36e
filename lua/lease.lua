-- Renews a lease, or with 0 ms gives it up. Returns whether the holder had it. It needs no rights but GET and SET.
-- KEYS: the lease. ARGV: its holder, ms, and '1' to take it if it is free.
local holder = redis.call('GET', KEYS[1]) or ''
if holder ~= ARGV[1] and not (holder == '' and ARGV[3] == '1') then return 0 end
if ARGV[2] == '0' then
  redis.call('SET', KEYS[1], '', 'PX', 1)
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1
