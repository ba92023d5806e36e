-- Stores which deployment owns this Redis, the ledger's commit position (mark), and the latest order changes.
-- The position never decreases. Returns 0 if this Redis belongs to another deployment.
-- KEYS: the stamp, the latest changes.
-- ARGV: the deployment's id and name; the mark's generation, commits, change, logged_at, record and hash;
-- then each transaction's last change and its JSON.
local MOST_KEPT = 2000
local held = redis.call('HMGET', KEYS[1], 'id', 'generation', 'commits', 'record')
if held[1] and held[1] ~= ARGV[1] then return 0 end
local lead = ARGV[3] - (tonumber(held[2]) or -1)
if lead > 0 then redis.call('HSET', KEYS[1], 'v', 1, 'id', ARGV[1], 'name', ARGV[2], 'generation', ARGV[3]) end
if lead > 0 or lead == 0 and ARGV[4] - held[3] > 0 then
  redis.call('HSET', KEYS[1], 'commits', ARGV[4], 'change', ARGV[5], 'logged_at', ARGV[6])
end
if lead > 0 or lead == 0 and ARGV[7] - held[4] > 0 then
  redis.call('HSET', KEYS[1], 'record', ARGV[7], 'hash', ARGV[8])
end
if ARGV[9] then
  redis.call('ZADD', KEYS[2], unpack(ARGV, 9))
  redis.call('ZREMRANGEBYRANK', KEYS[2], 0, -MOST_KEPT - 1)
end
return 1
