-- Has wrk post counter.add with a fresh id over 10,000 keys, and report as the load generator does.
local body = '{"command":"counter.add","key":"%08d","data":{"amount":1},"id":"%08x-%08x-%08x-%09x"}'
local head
local sent = 0

local function random_word()
  return math.random(0, 0x7fffffff)
end

function init(arguments)
  math.randomseed(tonumber(arguments[1]))
  local sample = body:format(0, 0, 0, 0, 0)
  head = wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, sample):sub(1, -#sample - 1)
end

function request()
  sent = sent + 1
  return head .. body:format(math.random(0, 9999), random_word(), random_word(), random_word(), sent)
end

function done(summary, latency)
  local errors, seconds = summary.errors, summary.duration / 1e6
  local succeeded = summary.requests - errors.status
  local failed = errors.status + errors.connect + errors.read + errors.write + errors.timeout
  print(('{"succeeded":%d,"failed":%d,"rate":%f,"p50_ms":%f,"p99_ms":%f,"cpu":%f}'):format(
    succeeded, failed, succeeded / seconds, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    os.clock() / seconds))
end
