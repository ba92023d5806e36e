-- For wrk. Each request is built anew, so that an order and a health check cost the client the same.
local prefix, count = nil, 0

function init(args)
  prefix = args[1]
end

function request()
  count = count + 1
  local body = '{"buyer":"' .. prefix .. count .. '"}'
  if wrk.path == '/healthz' then return wrk.format('GET') end
  return wrk.format('POST', nil, nil, body)
end
