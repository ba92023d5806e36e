-- Goes in front of every bucket script. All of them take the same keys, which share one hash tag:
-- 1 the state, 2 the buyers, 3 the journal, 4 what was applied, 5 what is unbooked.
-- Alibaba Cloud's proxy reads a script's text, and refuses it unless each call names its command and its KEYS[n] there.

-- Lua's own conversion keeps only 14 digits.
local function int(number)
  return string.format('%.0f', number)
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local NUMBERS = {
  'v', 'epoch', 'stock', 'credited', 'debited', 'moved', 'seq', 'published', 'confirmed', 'arrived', 'fence',
  'rules_version', 'pauses', 'opens_at', 'closes_at', 'cap', 'wanted', 'wanted_at', 'held_until',
}
local OPEN, LOADING, REPAIRING = 0, 1, 2

-- The bucket's state, or nil if it is absent, not whole, or of another format version.
local function read_state()
  local values = redis.pcall('HMGET', KEYS[1], unpack(NUMBERS))
  local state = {}
  for i, name in ipairs(NUMBERS) do
    state[name] = tonumber(values[i])
    if not state[name] then return nil end
  end
  return state.v == 1 and state or nil
end

local function position(epoch, seq)
  return int(epoch) .. '-' .. int(seq)
end

-- The id of the entry at a position, if the journal has one there.
local function entry_at(epoch, seq)
  local found = redis.call('XRANGE', KEYS[3], position(epoch, seq), position(epoch, seq))[1]
  return found and found[2][2]
end

-- Appends a change, and saves the counters that it moved. A script that fails keeps its writes, so
-- callers make this their first write: XADD is the one that can be rejected. The id is a digest that
-- covers the change's first random ids and its size, so a position reused after a failover gets a new one.
local function journal(state, sale, bucket, now, kind, change, version, adds)
  state.seq = state.seq + 1
  local place = string.format('"sale":%s,"bucket":%s,"epoch":%s,"seq":%s,"at":%s,"change":{"%s":',
    cjson.encode(sale), bucket, int(state.epoch), int(state.seq), int(now), kind)
  local id = redis.sha1hex(place .. #change .. change:sub(1, 200))
  local entry = '{"v":' .. (version or 1) .. ',"id":"' .. id .. '",' .. place .. change .. '}'
    .. (adds and ',"adds":[' .. adds .. ']' or '') .. '}'
  redis.call('XADD', KEYS[3], position(state.epoch, state.seq), 'id', id, 'at', int(now), 'entry', entry)
  redis.call('HSET', KEYS[1], 'seq', int(state.seq), 'stock', int(state.stock),
    'credited', int(state.credited), 'debited', int(state.debited))
  return entry
end

-- A buyer's live orders, each as id, units and key. An only order is kept as its bare id, and any others as JSON.
local function orders_in(holding)
  if not holding then return {} end
  if holding:sub(1, 2) == '[[' then
    local is_list, orders = pcall(cjson.decode, holding)
    if is_list then return orders end
  end
  return { { holding, 0, '' } }
end

local function holding_of(orders)
  return #orders == 1 and orders[1][3] == '' and orders[1][1] or cjson.encode(orders)
end

local function is_type(answer, wanted) return answer.ok == wanted or answer.ok == 'none' end

-- The latest epoch that a repair has fenced. It is kept apart from the state, which may be missing.
local function fenced_up_to()
  return tonumber(redis.pcall('HGET', KEYS[4], 'fenced')) or 0
end
