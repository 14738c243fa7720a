-- (nothing) -> queued, for all of the jobs or none. A job comes after those that it depends on.
-- ARGV: the submissions, the sealed texts that they refer to by position, the time, the longest queue of an owner.
-- Returns {'created'}, {'exists', a job that has one's key} {'busy', the latest job in one's worktree} or {'full'}.
local submissions, sealed, at = cjson.decode(ARGV[1]), cjson.decode(ARGV[2]), ARGV[3]

for _, job in ipairs(submissions) do
  local earlier = redis.call('GET', job.once_key)
  if earlier then return {'exists', earlier} end
  -- A worktree has one job at a time, and the new one must have been planned on what the last one left.
  local latest = redis.call('LINDEX', 'cj:worktree:' .. job.worktree_id, -1)
  if latest and (latest ~= job.follows or not ENDINGS[get(latest, 'status')]) then return {'busy', latest} end
end

local queued = redis.call('ZCARD', 'cj:of:' .. submissions[1].owner .. ':jobs:queued')
if queued + #submissions > tonumber(ARGV[4]) then return {'full'} end

local function wait_for_dependencies(id)
  local blockers = 0
  for _, dependency in ipairs(get(id, 'after')) do
    local status = get(dependency, 'status')
    if ENDINGS[status] and status ~= 'succeeded' then return fail_for_dependency(id, dependency, at) end
    if not ENDINGS[status] then blockers = blockers + redis.call('SADD', 'cj:dependants:' .. dependency, id) end
  end
  if blockers == 0 then make_ready(id) else put(id, '_blockers', blockers) end
end

for _, job in ipairs(submissions) do
  local id, number = job.id, redis.call('INCR', 'cj:count')
  job.fields._number, job.fields._rank = number, string.format('%d', job.priority * 1e12 + number)
  job.fields._route, job.fields._inheritance = cjson.encode(job.route), '"' .. sealed[job.inheritance + 1] .. '"'
  put_encoded(id, job.fields)
  redis.call('SET', 'cj:plan:' .. id, sealed[job.plan + 1])
  redis.call('SET', job.once_key, id)
  if job.once_seconds > 0 then redis.call('EXPIRE', job.once_key, job.once_seconds) end
  redis.call('SET', 'cj:line:' .. get(id, 'first_id'), id)
  local followed = redis.call('LINDEX', 'cj:worktree:' .. job.worktree_id, -1)
  if followed then put(followed, 'followed_by', id) end
  redis.call('RPUSH', 'cj:worktree:' .. job.worktree_id, id)
  index('ZADD', 'ids', job.owner, 0, id, 0, job.worktree_id)
  index('ZADD', 'jobs', job.owner, number, id)
  index('ZADD', 'worktrees', job.owner, number, job.worktree_id)
  set_in_review(id, false)
  set_status(id, 'queued')
  add_status_event(id, 'queued', 'queued', at)
  wait_for_dependencies(id)
  local parent = parent_of(job.route)
  if parent and ENDINGS[get(parent, 'status')] then
    cancel_child(id, at)
  elseif parent then
    redis.call('SADD', 'cj:children:' .. parent, id)
  end
end
wake_dispatcher()
return {'created'}
