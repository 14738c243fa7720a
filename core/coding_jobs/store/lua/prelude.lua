-- Shared by every script. A job is a hash whose values are JSON; fields that start with _ are the store's own.
local ENDINGS = {succeeded = true, failed = true, cancelled = true, timed_out = true, orphaned = true}
local TAIL_WHILE_RUNNING, TAIL_WHEN_ENDED = 200, 50

local function job_key(id) return 'cj:job:' .. id end

local function get(id, field)
  local value = redis.call('HGET', job_key(id), field)
  if not value or value == 'null' then return nil end
  return cjson.decode(value)
end

local function put(id, field, value) redis.call('HSET', job_key(id), field, cjson.encode(value)) end

-- For open web pages. Nothing is stored: a page that was away loads afresh.
local function announce(id) redis.call('PUBLISH', 'cj:changed:' .. get(id, 'owner'), id) end

local function put_encoded(id, fields)
  local flat = {}
  for field, value in pairs(fields) do
    flat[#flat + 1] = field
    flat[#flat + 1] = value
  end
  if flat[1] then redis.call('HSET', job_key(id), unpack(flat)) end
  announce(id)
end

local function clock()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

local function wake_dispatcher()
  if redis.call('LLEN', 'cj:wake') == 0 then redis.call('LPUSH', 'cj:wake', 1) end
end

local function add_event(id, seq, event)
  redis.call('XADD', 'cj:events:' .. id, 'MAXLEN', TAIL_WHILE_RUNNING, string.format('%d-0', seq), 'e', event)
  redis.call('HSET', job_key(id), '_seq', string.format('%d', seq))
end

local function add_next_event(id, event) add_event(id, (get(id, '_seq') or 0) + 1, event) end

local function add_status_event(id, status, text, at)
  add_next_event(id, cjson.encode({at = at, kind = 'status', text = text, data = {status = status}}))
end

local function add_order(id, order_id, order)
  redis.call('HSET', job_key(id), '_order:' .. order_id, 1)
  redis.call('HINCRBY', job_key(id), 'orders_accepted', 1)
  redis.call('XADD', 'cj:control:' .. id, '*', 'e', order)
  announce(id)
end

local function has_order(id, order_id) return redis.call('HEXISTS', job_key(id), '_order:' .. order_id) == 1 end

-- A route is words: the tags that a worker must have, then any of owner:, parent: and checkout:, and last the account.
local function checkout_lock(route)
  local checkout = string.match(route, 'checkout:%S+')
  return checkout and 'cj:' .. checkout
end

-- An account that ends in @ is each worker's own.
local function credential_of(route, worker) return (string.gsub(string.match(route, '(%S+)$'), '@$', '@' .. worker)) end

local function owner_of(route) return string.match(route, 'owner:(%S+)') end

local function parent_of(route) return string.match(route, 'parent:(%S+)') end

local function get_hold(credential)
  local hold = redis.call('HGET', 'cj:holds', credential)
  return hold and cjson.decode(hold)
end

local function put_hold(hold) redis.call('HSET', 'cj:holds', hold.credential, cjson.encode(hold)) end

-- Each index is kept for everyone, and again for each owner.
local function index(command, name, owner, ...)
  redis.call(command, 'cj:' .. name, ...)
  redis.call(command, 'cj:of:' .. owner .. ':' .. name, ...)
end

local function set_status(id, status)
  local before, owner = get(id, 'status'), get(id, 'owner')
  if before then index('ZREM', 'jobs:' .. before, owner, id) end
  index('ZADD', 'jobs:' .. status, owner, get(id, '_number'), id)
  put(id, 'status', status)
end

local function set_in_review(id, is_in_review)
  local owner, worktree = get(id, 'owner'), get(id, 'worktree_id')
  if is_in_review then return index('ZADD', 'worktrees:in_review', owner, get(id, '_number'), worktree) end
  index('ZREM', 'worktrees:in_review', owner, worktree)
end

local function session_key(id) return 'cj:session:' .. get(id, 'owner') .. ':' .. get(id, 'session_id') end

local function make_ready(id)
  local route = get(id, '_route')
  redis.call('ZADD', 'cj:ready:' .. route, redis.call('HGET', job_key(id), '_rank'), id)
  redis.call('SADD', 'cj:routes', route)
end

local function free_slot(id)
  local worker = get(id, '_slot')
  if not worker then return end
  redis.call('SREM', 'cj:slots:' .. worker, id)
  redis.call('HDEL', 'cj:loans:' .. worker, id)
  redis.call('SREM', 'cj:of:' .. get(id, 'owner') .. ':slots', id)
  redis.call('ZREM', 'cj:unclaimed', id)
  redis.call('ZREM', 'cj:leases', id)
  redis.call('HDEL', job_key(id), '_slot')
end

-- Whether anything would land depends on the target as it is then, so `review` has the last word.
local function may_have_result(id)
  for _, root in ipairs(get(id, 'roots')) do
    if root.commit ~= cjson.null and root.commit ~= root.base then return true end
  end
  return get(id, 'changes').files > 0 or get(id, 'has_loose_work') == true
end

local function close_job(id, status)
  set_status(id, status)
  free_slot(id)
  local route = get(id, '_route')
  redis.call('ZREM', 'cj:ready:' .. route, id)
  local lock = checkout_lock(route)
  if lock and redis.call('GET', lock) == id then redis.call('DEL', lock) end
  put_encoded(id, {request = 'null', steerable = 'false'})
  redis.call('DEL', 'cj:plan:' .. id, 'cj:attended:' .. id)
  -- Steers and answers stay: they are the receipts, and a resume takes along what was not delivered.
  if get(id, 'orders_accepted') == 0 then redis.call('DEL', 'cj:control:' .. id) end
  redis.call('XTRIM', 'cj:events:' .. id, 'MAXLEN', TAIL_WHEN_ENDED)
  if may_have_result(id) and get(id, 'workspace') ~= 'current' then set_in_review(id, true) end
  notify_ending(id, status)
end

local function fail_for_dependency(id, dependency, at)
  local error = 'It comes after ' .. dependency .. ', which ended as ' .. get(dependency, 'status')
    .. '; resume that job, and then this one.'
  put(id, 'reason', 'dependency_failed')
  put(id, 'error', error)
  put(id, 'finished_at', at)
  add_status_event(id, 'failed', 'failed: ' .. error, at)
  close_job(id, 'failed')
end

local function request_cancel(id)
  if get(id, 'cancel_requested') then return end
  put_encoded(id, {cancel_requested = 'true'})
  redis.call('XADD', 'cj:control:' .. id, '*', 'e', '{"kind": "cancel"}')
end

local function has_no_runner(id)
  return get(id, 'status') == 'queued' or (get(id, 'status') == 'waiting' and not get(id, '_slot'))
end

-- Returns whether the child has ended here, rather than been told to.
local function cancel_child(id, at)
  if not has_no_runner(id) then
    if not ENDINGS[get(id, 'status') or 'failed'] then request_cancel(id) end
    return false
  end
  put(id, 'reason', 'cancelled')
  put(id, 'finished_at', at)
  add_status_event(id, 'cancelled', 'cancelled along with its parent', at)
  close_job(id, 'cancelled')
  return true
end

-- A loop rather than recursion, since a chain of dependants may be thousands long.
local function end_job(id, status)
  close_job(id, status)
  local ended, at = {id}, get(id, 'finished_at')
  while ended[1] do
    local dependency = table.remove(ended)
    for _, dependant in ipairs(redis.call('SMEMBERS', 'cj:dependants:' .. dependency)) do
      if get(dependant, 'status') == 'queued' then
        if get(dependency, 'status') ~= 'succeeded' then
          fail_for_dependency(dependant, dependency, at)
          table.insert(ended, dependant)
        elseif redis.call('HINCRBY', job_key(dependant), '_blockers', -1) == 0 then
          make_ready(dependant)
        end
      end
    end
    for _, child in ipairs(redis.call('SMEMBERS', 'cj:children:' .. dependency)) do
      if cancel_child(child, at) then table.insert(ended, child) end
    end
    redis.call('DEL', 'cj:dependants:' .. dependency, 'cj:children:' .. dependency)
  end
  wake_dispatcher()
end

local function end_as(id, status, reason, error, at)
  put(id, 'reason', reason)
  if error then put(id, 'error', error) end
  put(id, 'finished_at', at)
  add_status_event(id, status, error and status .. ': ' .. error or status, at)
  end_job(id, status)
end

-- The job lives on without a runner, as `waiting` while it has an open request.
local function release(id, at)
  redis.call('HDEL', job_key(id), '_token', '_probe')
  free_slot(id)
  if get(id, 'cancel_requested') then return end_as(id, 'cancelled', 'cancelled', nil, at) end
  set_status(id, get(id, 'request') and 'waiting' or 'queued')
  if not get(id, 'request') then make_ready(id) end
  wake_dispatcher()
end
