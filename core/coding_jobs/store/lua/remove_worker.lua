-- Forgets a worker that holds no job. Returns 1, or 0 if it holds some.
local name = ARGV[1]
if redis.call('EXISTS', 'cj:slots:' .. name) == 1 then return 0 end
redis.call('DEL', 'cj:worker:' .. name)
redis.call('SREM', 'cj:workers', name)
return 1
