-- Moves units into or out of another system's stock by a difference, so that no buyer's deduction is overwritten.
-- KEYS: the counter, the move's marker, the parking key, and for count-up stock the sold counter.
-- ARGV: the move, its units, the counter's field or '', the sold counter's field or '',
-- '1' if overshooting means sold out, and '1' if the shop deletes the counter at zero.
-- Returns the units that moved.
local move, units, floors = ARGV[1], tonumber(ARGV[2]), ARGV[5] == '1'
local marker = redis.call('GET', KEYS[2])
local moved_before = marker and tonumber(string.match(marker, '%-?%d+$'))
if move == 'revert' then
  if not marker then return 0 end
  units = -moved_before
elseif marker then
  return moved_before
end

local is_deleted_at_zero = ARGV[6] == '1'
local counter = read(1, ARGV[3], is_deleted_at_zero)
local sold = KEYS[4] and read(4, ARGV[4])
local parking = { at = AT[3], field = '', before = '', after = '' }
local parked = tonumber(redis.call('GET', KEYS[3]))
local on_sale = counter.number - (sold and sold.number or 0)

local function add(place, by)
  local refusal
  -- Redis cannot increment a number that a serializer has quoted. The script is atomic, so it can overwrite it.
  if place.before ~= '' or place.after ~= '' then
    refusal = store(place, place.before .. digits(place.number + by) .. place.after)
  elseif place.field == '' then
    refusal = refusal_in(place.at.incrby(digits(by)))
  else
    refusal = refusal_in(place.at.hincrby(place.field, digits(by)))
  end
  if refusal then return refusal end
  place.number = (place.number or 0) + by
  if is_deleted_at_zero and place == counter and place.number == 0 then remove(place) end
end

local steps = {}
local function change_sale(by)
  if by == 0 then return end
  if floors and on_sale < 0 then steps[#steps + 1] = sold and { sold, on_sale } or { counter, -on_sale } end
  -- Where stock counts up, a repair corrects what was sold, and every other move changes the total.
  steps[#steps + 1] = move == 'repair' and sold and { sold, -by } or { counter, by }
end
local function change_parked(by)
  steps[#steps + 1] = { parking, by }
  if move == 'repair' and sold then
    steps[#steps + 1] = { sold, -by }
    steps[#steps + 1] = { counter, -by }
  end
end

if move == 'park' then
  units = math.max(on_sale, 0)
  change_parked(units)
  change_sale(-units)
elseif move == 'unpark' then
  units = math.min(parked or 0, units)
  change_sale(units)
elseif units > 0 then
  if parked then change_parked(units) else change_sale(units) end
else
  local from_sale = math.min(-units, math.max(on_sale, 0))
  local from_parked = math.min(-units - from_sale, parked or 0)
  if move == 'withdraw' and from_sale + from_parked < -units then return 0 end
  units = -from_sale - from_parked
  change_sale(-from_sale)
  if from_parked > 0 then change_parked(-from_parked) end
end

-- Redis does not roll back a script that fails, so this undoes each completed step.
local function put_back(count, refusal)
  for index = count, 1, -1 do add(steps[index][1], -steps[index][2]) end
  if count > 0 and not parked then redis.pcall('DEL', KEYS[3]) end
  return refusal
end
for index, step in ipairs(steps) do
  local refusal = add(step[1], step[2])
  if refusal then return put_back(index - 1, refusal) end
end
local refusal
if move == 'revert' then
  refusal = refusal_in(redis.pcall('DEL', KEYS[2]))
elseif move == 'unpark' then
  refusal = refusal_in(redis.pcall('DEL', KEYS[3]))
elseif move ~= 'park' then
  refusal = refusal_in(redis.pcall('SET', KEYS[2], 'moved ' .. digits(units), 'EX', MARKER_LASTS_S))
end
if refusal then return put_back(#steps, refusal) end
return units
