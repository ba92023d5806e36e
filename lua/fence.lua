-- Stops every change to a bucket before a repair, or opens a bucket whose load is complete.
-- ARGV: sale, bucket, epoch, 'repair' or 'open'. Returns 1 if the bucket is now as asked.
local state, epoch = read_state(), tonumber(ARGV[3])
if ARGV[4] == 'repair' then
  if state and state.epoch > epoch then return 0 end
  if state then redis.call('HSET', KEYS[1], 'fence', REPAIRING) end
  -- A slower repair may be about to load this epoch. Record the fence, so that the epoch then stays fenced.
  if not is_type(redis.call('TYPE', KEYS[4]), 'hash') then
    redis.call('UNLINK', KEYS[4])
  end
  if epoch > fenced_up_to() then redis.call('HSET', KEYS[4], 'fenced', ARGV[3]) end
  return 1
end
if not state or state.epoch ~= epoch or state.fence == REPAIRING then return 0 end
redis.call('HSET', KEYS[1], 'fence', OPEN)
return 1
