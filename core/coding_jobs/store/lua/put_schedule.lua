-- Adds, replaces or deletes a schedule, unless someone else has changed it since it was read.
-- ARGV: its name, the record as read and as it is to be ('' for none), when to look at it next ('' for never), and
-- for a new one its sealed job.
local name, before, after, look_at, sealed = unpack(ARGV)
if (redis.call('HGET', 'cj:schedules', name) or '') ~= before then return 0 end
if after == '' then
  redis.call('HDEL', 'cj:schedules', name)
  redis.call('HDEL', 'cj:schedules:jobs', cjson.decode(before).id)
else
  redis.call('HSET', 'cj:schedules', name, after)
  if sealed then redis.call('HSET', 'cj:schedules:jobs', cjson.decode(after).id, sealed) end
end
if look_at == '' then redis.call('ZREM', 'cj:schedules:due', name)
else redis.call('ZADD', 'cj:schedules:due', look_at, name) end
return 1
