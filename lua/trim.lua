-- Records what the ledger has persisted, and trims the journal below the published and persisted watermarks.
-- ARGV: sale, bucket, epoch, persisted seq, its entry id, debited units that have reached the ledger.
-- Returns 1 when done, 2 if there is more to trim, 0 if the ledger's position does not match this journal.
local KEPT, MOST_PER_CALL = 16, 5000
local state, persisted = read_state(), tonumber(ARGV[4])
if not state or state.epoch ~= tonumber(ARGV[3]) or persisted < state.confirmed then return 0 end
if entry_at(state.epoch, persisted) ~= ARGV[5] then return 0 end

-- An entry that is in the ledger was published, even if the relay died before it recorded that.
local published = math.max(state.published, persisted)
local confirmed = math.min(persisted, state.confirmed + MOST_PER_CALL)
redis.call('HSET', KEYS[1], 'published', int(published), 'confirmed', int(confirmed), 'arrived', ARGV[6])
-- Keep the last few entries. Gateways read them to find the buyers that other gateways accepted.
if confirmed > KEPT then redis.call('XTRIM', KEYS[3], 'MINID', position(state.epoch, confirmed - KEPT + 1)) end
if persisted == state.seq then redis.call('UNLINK', KEYS[5]) end
return confirmed < persisted and 2 or 1
