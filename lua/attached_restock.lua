-- Adds units to another system's stock counter, once per operation. It never creates the counter.
-- KEYS: the counter, the operation's marker, and for count-up stock perhaps the sold counter.
-- ARGV: units, the counter's field or '', the sold counter's field or '', '1' if overshooting means sold out.
local MARKER_LASTS_S = 30 * 86400

-- The number, and the quotes or spaces around it, which its owner's serializer expects back.
local function read(key, field)
  local text = field == '' and redis.call('GET', key) or field ~= '' and redis.call('HGET', key, field)
  if not text then error({ err = 'ERR ' .. key .. ' is missing' }) end
  local before, digits, after = string.match(text, '^([%s"\']*)([+-]?%d+)(.-)$')
  if not digits or #digits > 15 or not string.match(after, '^%.?0*[%s"\']*$') then
    error({ err = 'ERR ' .. key .. ' does not hold a whole number' })
  end
  return tonumber(digits), function(number)
    local value = before .. string.format('%.0f', number) .. after
    if field == '' then redis.call('SET', key, value, 'KEEPTTL') else redis.call('HSET', key, field, value) end
  end
end

if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
local value, write = read(KEYS[1], ARGV[2])
local sold, write_sold
if KEYS[3] then sold, write_sold = read(KEYS[3], ARGV[3]) end

-- First, as it is the write that an ACL for the team's own keys would refuse.
redis.call('SET', KEYS[2], ARGV[1], 'EX', MARKER_LASTS_S)
if ARGV[4] == '1' then
  if sold and sold > value then write_sold(value) end
  value = math.max(value, 0)
end
write(value + ARGV[1])
return 1
