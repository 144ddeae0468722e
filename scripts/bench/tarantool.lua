-- A Tarantool server that does what Busbar does for counter.add. Its argument is the port.
box.cfg({
  wal_mode = 'fsync',
  checkpoint_interval = 0,
  feedback_enabled = false,
  -- The defaults would run out of memory, and would stop reading with 1,000 calls in flight.
  memtx_memory = 4 * 1024 ^ 3,
  net_msg_max = 8192,
  readahead = 1024 ^ 2,
})

local function new_space(name, index_type, key_type)
  local space = box.schema.space.create(name)
  space:create_index('primary', { type = index_type, parts = { 1, key_type } })
  return space
end

local counters = new_space('counters', 'hash', 'string')
local replies = new_space('replies', 'hash', 'string')
local journal = new_space('journal', 'tree', 'unsigned')
local head = 0

function counter_add(key, id, amount)
  local first_reply = replies:get(id)
  if first_reply then
    return first_reply[2]
  end

  local counter = counters:get(key)
  local value = (counter and counter[2] or 0) + tonumber(amount)
  head = head + 1
  local reply = '{"ok":true,"seq":' .. head .. ',"id":"' .. id .. '","state":{"value":' .. value ..
    '},"notices":[{"name":"added","data":{"amount":' .. amount .. '}}]}'

  box.begin()
  counters:replace({ key, value })
  journal:insert({ head, key, id, amount, value })
  replies:insert({ id, reply })
  box.commit()
  return reply
end

function journal_length()
  return 'length ' .. journal:len()
end

for _, name in ipairs({ 'counter_add', 'journal_length' }) do
  box.schema.func.create(name, { setuid = true })
  box.schema.user.grant('guest', 'execute', 'function', name)
end

box.cfg({ listen = '127.0.0.1:' .. arg[1] })
require('log').info('The counters are ready')
