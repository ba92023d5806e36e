-- Advances the published watermark over a run of entries, if its last is still the one that was sent.
-- ARGV: sale, bucket, epoch, the watermark that the run follows, its last seq, its last entry id.
local state, seq = read_state(), tonumber(ARGV[5])
if not state or state.epoch ~= tonumber(ARGV[3]) then return 0 end
if state.published < tonumber(ARGV[4]) or state.published >= seq then return 0 end
if entry_at(state.epoch, seq) ~= ARGV[6] then return 0 end
redis.call('HSET', KEYS[1], 'published', ARGV[5])
return 1
