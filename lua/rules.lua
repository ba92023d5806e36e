-- Copies the rules that the deduct script enforces into a bucket. An older version never replaces a newer one.
-- ARGV: sale, bucket, rules version, opens at, closes at, cap on unpersisted units, pauses.
local state = read_state()
if not state then return 0 end
if tonumber(ARGV[3]) > state.rules_version then
  redis.call('HSET', KEYS[1], 'rules_version', ARGV[3], 'opens_at', ARGV[4], 'closes_at', ARGV[5], 'cap', ARGV[6])
end
if tonumber(ARGV[7]) > state.pauses then redis.call('HSET', KEYS[1], 'pauses', ARGV[7]) end
return 1
