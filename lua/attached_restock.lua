-- Adds units to another system's stock counter, once per operation.
-- KEYS: the counter, the operation's marker, and for count-up stock perhaps the sold counter.
-- ARGV: units, the counter's field or '', the sold counter's field or '', '1' if overshooting means sold out,
-- and '1' if the shop deletes the counter at zero. Only then is a missing counter created.

-- Redis does not roll back a script that fails, so this undoes each write with the same command that made it.
local written = {}
local function put_back(refusal)
  for _, place in ipairs(written) do
    if place.text then store(place, place.text) else remove(place) end
  end
  return refusal
end

-- An older Stockroom wrote a bare number as the marker before it changed the counter, so that proves nothing.
local marker = redis.call('GET', KEYS[2])
if tonumber(marker) then
  return { err = 'ERR ' .. KEYS[2] .. ' is from an earlier Stockroom, and does not show whether the units came. '
    .. 'If they did, settle with --redis-has-it, and otherwise delete that key' }
end
if marker then return 0 end
local counter = read(1, ARGV[2], ARGV[5] == '1')
local sold = KEYS[3] and read(3, ARGV[3])
local floors = ARGV[4] == '1'
local changes = { { counter, (floors and math.max(counter.number, 0) or counter.number) + ARGV[1] } }
if floors and sold and sold.number > counter.number then changes[2] = { sold, counter.number } end

for _, change in ipairs(changes) do
  local place = change[1]
  local refusal = store(place, place.before .. digits(change[2]) .. place.after)
  if refusal then return put_back(refusal) end
  written[#written + 1] = place
end
-- The marker is written last, so that it always means that the units were added.
local refusal = refusal_in(redis.pcall('SET', KEYS[2], 'added ' .. ARGV[1], 'EX', MARKER_LASTS_S))
if refusal then return put_back(refusal) end
return 1
