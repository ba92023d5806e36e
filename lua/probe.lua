-- Tries the commands that the bucket scripts need, on keys of its own, and removes them.
-- KEYS: a hash, a stream, a set.
local hash, stream, set = KEYS[1], KEYS[2], KEYS[3]
-- First, so that nothing is written that could not be removed.
redis.call('UNLINK', hash, stream, set)
local failure
for _, command in ipairs({
  { 'TIME' }, { 'TYPE', hash }, { 'HSET', hash, 'a', 1 }, { 'HMGET', hash, 'a' }, { 'HGET', hash, 'a' },
  { 'HEXISTS', hash, 'a' }, { 'HLEN', hash }, { 'HVALS', hash }, { 'HSCAN', hash, 0 }, { 'HDEL', hash, 'a' },
  { 'SET', hash, 1, 'PX', 1000 }, { 'GET', hash }, { 'SADD', set, 'a' }, { 'SMISMEMBER', set, 'a' },
  { 'XADD', stream, '1-1', 'a', 1 }, { 'XRANGE', stream, '-', '+' }, { 'XTRIM', stream, 'MINID', '1-1' },
  { 'XREVRANGE', stream, '+', '-' }, { 'EXISTS', hash },
}) do
  local answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then failure = failure or (command[1] .. ': ' .. answer.err) end
end
redis.call('UNLINK', hash, stream, set)
return failure and redis.error_reply('ERR ' .. failure) or 1
