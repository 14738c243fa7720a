-- Adds, replaces or deletes a schedule, unless someone else has changed it since it was read.
-- ARGV: its key, the record as read and as it is to be ('' for none), when to look at it next ('' for never), and
-- for a new one its sealed job.
local key, before, after, look_at, sealed = unpack(ARGV)
if (redis.call('HGET', 'cj:schedules', key) or '') ~= before then return 0 end
if after == '' then
  redis.call('HDEL', 'cj:schedules', key)
  redis.call('HDEL', 'cj:schedules:jobs', cjson.decode(before).id)
else
  redis.call('HSET', 'cj:schedules', key, after)
  if sealed then redis.call('HSET', 'cj:schedules:jobs', cjson.decode(after).id, sealed) end
end
if look_at == '' then redis.call('ZREM', 'cj:schedules:due', key)
else redis.call('ZADD', 'cj:schedules:due', look_at, key) end
return 1
