-- (nothing) -> queued.
-- Returns {'created', id}, {'exists', id of the job that has this key} or {'busy', id of the worktree's latest job}.
local id, fields, plan, event = ARGV[1], cjson.decode(ARGV[2]), ARGV[3], ARGV[4]
local route, priority, once_key, once_seconds = ARGV[5], tonumber(ARGV[6]), ARGV[7], tonumber(ARGV[8])

local earlier = redis.call('GET', once_key)
if earlier then return {'exists', earlier} end

-- A worktree and its session belong to one line of jobs, and only the last of the line may be unfinished.
local line_key = 'cj:worktree:' .. cjson.decode(fields.worktree_id)
local latest = redis.call('GET', line_key)
if latest and (latest ~= cjson.decode(fields.resumed_from) or not ENDINGS[get(latest, 'status')]) then
  return {'busy', latest}
end

local number = redis.call('INCR', 'cj:count')
put_encoded(id, fields)
redis.call('HSET', job_key(id), '_number', number, '_rank', string.format('%d', priority * 1e12 + number))
put(id, '_route', route)
redis.call('SET', 'cj:plan:' .. id, plan)
redis.call('SET', line_key, id)
redis.call('SET', once_key, id)
if once_seconds > 0 then redis.call('EXPIRE', once_key, once_seconds) end
redis.call('ZADD', 'cj:ids', 0, id)
redis.call('ZADD', 'cj:jobs', number, id)
set_status(id, 'queued')
make_ready(id)
add_next_event(id, event)
wake_dispatcher()
return {'created', id}
