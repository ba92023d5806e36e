-- Shared by the scripts that change another system's stock.
local MARKER_LASTS_S = 30 * 86400

-- The number, with the quotes or spaces around it, which its owner's serializer expects back.
local function read(key, field)
  local text = field == '' and redis.call('GET', key) or field ~= '' and redis.call('HGET', key, field)
  if not text then error({ err = 'ERR ' .. key .. ' is missing' }) end
  local before, number, after = string.match(text, '^([%s"\']*)([+-]?%d+)(.-)$')
  if not number or #number > 15 or not string.match(after, '^%.?0*[%s"\']*$') then
    error({ err = 'ERR ' .. key .. ' does not hold a whole number' })
  end
  return { key = key, field = field, text = text, number = tonumber(number), before = before, after = after }
end

-- Returns the error if Redis refuses, as an ACL or a full memory can.
local function attempt(...)
  local answer = redis.pcall(...)
  return type(answer) == 'table' and answer.err and answer
end

local function store(place, text)
  if place.field == '' then return attempt('SET', place.key, text, 'KEEPTTL') end
  return attempt('HSET', place.key, place.field, text)
end

-- Redis refuses '-0'.
local function digits(number) return number == 0 and '0' or string.format('%.0f', number) end
