-- Registers a worker, or says that it is still there.
local name, pid, tags = unpack(ARGV)
redis.call('HSET', 'cj:worker:' .. name, 'pid', pid, 'tags', tags, 'seen', clock())
redis.call('SADD', 'cj:workers', name)
wake_dispatcher()
