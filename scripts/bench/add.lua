-- What Busbar does for counter.add, in Redis.
-- KEYS: the counter, the stored reply, the journal. ARGV: the id, the amount.
local first_reply = redis.call('GET', KEYS[2])
if first_reply then
  return first_reply
end

local value = redis.call('INCRBY', KEYS[1], ARGV[2])
local facts = '"id":"' .. ARGV[1] .. '","state":{"value":' .. value ..
  '},"notices":[{"name":"added","data":{"amount":' .. ARGV[2] .. '}}]}'
local seq = redis.call('XADD', KEYS[3], '*', 'key', KEYS[1], 'id', ARGV[1], 'amount', ARGV[2], 'value', value)
redis.call('PUBLISH', KEYS[1], '{"seq":"' .. seq .. '",' .. facts)

local reply = '{"ok":true,"seq":"' .. seq .. '",' .. facts
redis.call('SET', KEYS[2], reply, 'EX', '86400')
return reply
