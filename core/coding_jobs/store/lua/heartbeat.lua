-- Registers a worker, or says that it is still there.
-- Returns 1, or 0 if another machine has the name: it is alive, or holds jobs that this one would take for dead.
local name, machine, advert, tags, fresh_seconds = unpack(ARGV)
local key = 'cj:worker:' .. name
local owner, seen, known_tags = unpack(redis.call('HMGET', key, 'machine', 'seen', 'tags'))
if owner and owner ~= machine then
  if clock() - seen < tonumber(fresh_seconds) or redis.call('EXISTS', 'cj:slots:' .. name) == 1 then return 0 end
end
redis.call('HSET', key, 'machine', machine, 'advert', advert, 'tags', tags, 'seen', clock())
redis.call('HDEL', key, 'missed')
redis.call('SADD', 'cj:workers', name)
-- A round of placement reads every worker, so one for each heartbeat would grow with the square of their number.
if tags ~= known_tags or clock() - seen >= tonumber(fresh_seconds) then wake_dispatcher() end
return 1
