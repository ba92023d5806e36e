-- Takes one order off a buyer's counter, once, so that the buyer may order again. Any other value is left alone.
-- KEYS: the buyer's key or the hash of buyers, and the order's marker.
-- ARGV: the field or '', and the order's units.
local MOST_PER_BUYER = 1000
if redis.call('GET', KEYS[2]) then return 0 end
local field, units = ARGV[1], tonumber(ARGV[2])
local is_number, count = pcall(read, 1, field)
if not is_number or count.number < 1 or count.number > MOST_PER_BUYER then return 0 end
-- A counter that is below the order's units counts orders.
local left = count.number - (count.number >= units and units or 1)
local refusal = left == 0 and remove(count) or left > 0 and store(count, count.before .. digits(left) .. count.after)
if refusal then return refusal end
redis.call('SET', KEYS[2], 'freed', 'EX', MARKER_LASTS_S)
return 1
