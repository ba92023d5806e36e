-- The attached demo's shop, which knows nothing of Stockroom: one unit for each buyer, and a message for each order.
-- KEYS: the stock, the buyers, the stream. ARGV: the item, the first buyer, their number, '1' to send their messages.
for buyer = tonumber(ARGV[2]), ARGV[2] + ARGV[3] - 1 do
  if tonumber(redis.call('GET', KEYS[1]) or 0) <= 0 then break end
  if redis.call('SADD', KEYS[2], buyer) == 1 then
    redis.call('DECR', KEYS[1])
    if ARGV[4] == '1' then redis.call('XADD', KEYS[3], '*', 'item', ARGV[1], 'user', buyer) end
  end
end
return 1
