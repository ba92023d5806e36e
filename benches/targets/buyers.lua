-- For wrk. Each request is built anew, so that an order, a payment and a health check cost the client the same.
local prefix, count, orders = nil, 0, nil

function init(args)
  prefix = args[1]
  orders = wrk.path == '/pay' and io.lines(args[2])
end

function request()
  count = count + 1
  local body = '{"buyer":"' .. prefix .. count .. '"}'
  if orders then return wrk.format('POST', '/v1/orders/' .. orders() .. '/pay') end
  if wrk.path:sub(-7) ~= '/orders' then return wrk.format('GET') end
  return wrk.format('POST', nil, nil, body)
end
