-- Tries the commands that the scripts need on temporary keys. KEYS: a hash, a stream, a set.
-- UNLINK is tried first, so that nothing is written that could not be removed.
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3])
local answers = {
  TIME = redis.pcall('TIME'),
  TYPE = redis.pcall('TYPE', KEYS[1]),
  HSET = redis.pcall('HSET', KEYS[1], 'a', 1),
  HMGET = redis.pcall('HMGET', KEYS[1], 'a'),
  HGET = redis.pcall('HGET', KEYS[1], 'a'),
  HEXISTS = redis.pcall('HEXISTS', KEYS[1], 'a'),
  HLEN = redis.pcall('HLEN', KEYS[1]),
  HVALS = redis.pcall('HVALS', KEYS[1]),
  HSCAN = redis.pcall('HSCAN', KEYS[1], 0),
  HDEL = redis.pcall('HDEL', KEYS[1], 'a'),
  ZADD = redis.pcall('ZADD', KEYS[1], 1, 'a'),
  ZRANGE = redis.pcall('ZRANGE', KEYS[1], 0, 0),
  ZREMRANGEBYRANK = redis.pcall('ZREMRANGEBYRANK', KEYS[1], 0, 0),
  ZREMRANGEBYSCORE = redis.pcall('ZREMRANGEBYSCORE', KEYS[1], 0, 0),
  SET = redis.pcall('SET', KEYS[1], 1, 'PX', 1000),
  GET = redis.pcall('GET', KEYS[1]),
  EXISTS = redis.pcall('EXISTS', KEYS[1]),
  SADD = redis.pcall('SADD', KEYS[3], 'a'),
  SMISMEMBER = redis.pcall('SMISMEMBER', KEYS[3], 'a'),
  XADD = redis.pcall('XADD', KEYS[2], '1-1', 'a', 1),
  XRANGE = redis.pcall('XRANGE', KEYS[2], '-', '+'),
  XTRIM = redis.pcall('XTRIM', KEYS[2], 'MINID', '1-1'),
  XREVRANGE = redis.pcall('XREVRANGE', KEYS[2], '+', '-'),
}
redis.call('UNLINK', KEYS[1], KEYS[2], KEYS[3])
local failures = {}
for command, answer in pairs(answers) do
  if type(answer) == 'table' and answer.err then failures[#failures + 1] = command .. ': ' .. answer.err end
end
table.sort(failures)
return failures[1] and redis.error_reply('ERR ' .. failures[1]) or 1
