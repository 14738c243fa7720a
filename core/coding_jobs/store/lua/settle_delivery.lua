-- Records one try to deliver a notice: delivered, given_up, or failed and to be tried again after a pause.
local destination, id, outcome, problem, pause = unpack(ARGV)
if not redis.call('ZSCORE', 'cj:outbox:' .. destination, id) then return end

if outcome == 'delivered' then
  redis.call('HDEL', notice_key(id), 'undelivered:' .. destination)
  redis.call('HDEL', 'cj:outbox_failures', destination)
else
  redis.call('HSET', notice_key(id), 'undelivered:' .. destination, problem)
end
if outcome == 'given_up' then redis.call('SADD', 'cj:notices:given_up', id) end
if outcome == 'failed' then
  redis.call('HINCRBY', 'cj:outbox_failures', destination, 1)
  redis.call('ZADD', 'cj:outbox', clock() + pause, destination)
else
  leave_outbox(destination, id)
end
