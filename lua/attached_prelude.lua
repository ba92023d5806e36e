-- Shared by the scripts that change another system's stock.
local MARKER_LASTS_S = 30 * 86400

-- Returns the error if Redis refused, as an ACL or a full memory can.
local function refusal_in(answer) return type(answer) == 'table' and answer.err and answer end

-- Alibaba Cloud's proxy refuses a script unless each call names its command and its KEYS[n] in the text.
-- So the commands stand here once for each key that can hold a number.
local AT = {
  [1] = {
    get = function() return redis.call('GET', KEYS[1]) end,
    hget = function(field) return redis.call('HGET', KEYS[1], field) end,
    set = function(text) return redis.pcall('SET', KEYS[1], text, 'KEEPTTL') end,
    hset = function(field, text) return redis.pcall('HSET', KEYS[1], field, text) end,
    incrby = function(by) return redis.pcall('INCRBY', KEYS[1], by) end,
    hincrby = function(field, by) return redis.pcall('HINCRBY', KEYS[1], field, by) end,
    del = function() return redis.pcall('DEL', KEYS[1]) end,
    hdel = function(field) return redis.pcall('HDEL', KEYS[1], field) end,
  },
  [3] = {
    get = function() return redis.call('GET', KEYS[3]) end,
    hget = function(field) return redis.call('HGET', KEYS[3], field) end,
    set = function(text) return redis.pcall('SET', KEYS[3], text, 'KEEPTTL') end,
    hset = function(field, text) return redis.pcall('HSET', KEYS[3], field, text) end,
    incrby = function(by) return redis.pcall('INCRBY', KEYS[3], by) end,
  },
  [4] = {
    get = function() return redis.call('GET', KEYS[4]) end,
    hget = function(field) return redis.call('HGET', KEYS[4], field) end,
    set = function(text) return redis.pcall('SET', KEYS[4], text, 'KEEPTTL') end,
    hset = function(field, text) return redis.pcall('HSET', KEYS[4], field, text) end,
    incrby = function(by) return redis.pcall('INCRBY', KEYS[4], by) end,
    hincrby = function(field, by) return redis.pcall('HINCRBY', KEYS[4], field, by) end,
  },
}

-- Reads the number in KEYS[n]. Keeps the quotes or spaces around it, because the shop's serializer expects them.
local function read(n, field, is_zero_if_missing)
  local key, at = KEYS[n], AT[n]
  local text = field == '' and at.get() or field ~= '' and at.hget(field)
  if not text and is_zero_if_missing then return { at = at, field = field, number = 0, before = '', after = '' } end
  if not text then error({ err = 'ERR ' .. key .. ' is missing' }) end
  local before, number, after = string.match(text, '^([%s"\']*)([+-]?%d+)(.-)$')
  if not number or #number > 15 or not string.match(after, '^%.?0*[%s"\']*$') then
    error({ err = 'ERR ' .. key .. ' does not hold a whole number' })
  end
  return { at = at, field = field, text = text, number = tonumber(number), before = before, after = after }
end

local function store(place, text)
  if place.field == '' then return refusal_in(place.at.set(text)) end
  return refusal_in(place.at.hset(place.field, text))
end

local function remove(place)
  if place.field == '' then return refusal_in(place.at.del()) end
  return refusal_in(place.at.hdel(place.field))
end

-- Redis refuses '-0'.
local function digits(number) return number == 0 and '0' or string.format('%.0f', number) end
