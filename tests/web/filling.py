"""Large amounts of stored data, made from a real job's in far less time than running them would take."""

import json

_COPY = """
local model, first, last = unpack(ARGV)
local fields, owner = redis.call('HGETALL', 'cj:job:' .. model), 'local'
for copy = first, last do
  local id, number = string.format('cj_f%011x', copy), redis.call('INCR', 'cj:count')
  redis.call('HSET', 'cj:job:' .. id, unpack(fields))
  redis.call('HSET', 'cj:job:' .. id, 'id', '"' .. id .. '"', 'name', '"Copy ' .. copy .. '"', '_number', number)
  for _, prefix in ipairs({'cj:', 'cj:of:' .. owner .. ':'}) do
    redis.call('ZADD', prefix .. 'ids', 0, id)
    redis.call('ZADD', prefix .. 'jobs', number, id)
    redis.call('ZADD', prefix .. 'jobs:succeeded', number, id)
  end
end
"""


def add_jobs(machine, succeeded_id, numbers):
    redis = machine.store.redis
    for start in range(0, len(numbers), 2000):
        chunk = numbers[start : start + 2000]
        redis.eval(_COPY, 0, succeeded_id, chunk[0], chunk[-1])


def add_events(machine, job_id, last):
    """Lengthens an ended job's log, with the tail in Redis as a runner leaves it."""
    redis, latest = machine.store.redis, machine.store.tail(job_id, 1)[0]

    def event(seq):
        return {"at": latest["at"], "kind": "output", "text": f"event {seq}", "data": {"stream": "stdout"}}

    with machine.home.job_log(job_id).open("a") as log:
        log.writelines(json.dumps({"seq": seq, **event(seq)}) + "\n" for seq in range(latest["seq"] + 1, last + 1))
    for seq in range(last - 49, last + 1):
        redis.xadd(f"cj:events:{job_id}", {"e": json.dumps(event(seq))}, id=f"{seq}-0", maxlen=50, approximate=False)
    redis.hset(f"cj:job:{job_id}", "_seq", last)
