-- queued -> running, for the one runner that gets here first on the worker where the job was placed.
-- Returns {the job's fields, its plan, its events}, or nil. Safe to repeat with the same token.
local id, worker, token, attempt, at, event = unpack(ARGV)

if get(id, '_token') ~= token then
  if get(id, 'status') ~= 'queued' or get(id, '_slot') ~= worker then return nil end
  local attempts = redis.call('HGET', job_key(id), 'attempts')
  attempts = attempts == '[]' and '[' or string.sub(attempts, 1, -2) .. ','
  redis.call('HSET', job_key(id), 'attempts', attempts .. attempt .. ']')
  put(id, '_token', token)
  put(id, 'worker', worker)
  put_encoded(id, {reason = 'null'})
  if not get(id, 'started_at') then put(id, 'started_at', at) end
  redis.call('ZREM', 'cj:unclaimed', id)
  if get(id, '_usual_route') then -- it has arrived where it was moved to
    put(id, '_route', get(id, '_usual_route'))
    redis.call('HDEL', job_key(id), '_usual_route')
  end
  set_status(id, 'running')
  add_next_event(id, event)
elseif get(id, 'status') ~= 'running' then
  return nil
end
if get(id, 'lease') then redis.call('ZADD', 'cj:leases', clock() + get(id, 'lease'), id) end
return {
  redis.call('HGETALL', job_key(id)), redis.call('GET', 'cj:plan:' .. id),
  redis.call('XRANGE', 'cj:events:' .. id, '-', '+'),
}
