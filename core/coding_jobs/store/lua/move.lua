-- Sends a job to another worker: its runner is told to suspend it, and its next attempt takes the given route.
-- ARGV: id, that route, the route after that attempt, the worker ('' for any). Returns 1, or 0 if it has ended.
local id, route, usual_route, worker = unpack(ARGV)
if ENDINGS[get(id, 'status')] then return 0 end
if get(id, '_slot') == worker then return 1 end
local is_ready = redis.call('ZREM', 'cj:ready:' .. get(id, '_route'), id) == 1
put(id, '_route', route)
put(id, '_usual_route', usual_route)
if not has_no_runner(id) then
  redis.call('XADD', 'cj:control:' .. id, '*', 'e', cjson.encode({kind = 'move', attempt = #get(id, 'attempts')}))
elseif is_ready or get(id, '_slot') then
  free_slot(id)
  make_ready(id)
  wake_dispatcher()
end
return 1
