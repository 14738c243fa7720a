-- Gives ready jobs to live workers that have a free slot and every tag of the job's route. The owner who has the fewest
-- slots goes first, and of that owner's jobs the most urgent. Of the workers, the one that has the most of it gets it.
-- A placement that nobody claimed in time is taken back first: its message was lost, or its worker died.
-- ARGV: how fresh a heartbeat and how prompt a claim must be, then the owners whose jobs may not start.
-- Returns {job id, worker, name as JSON, ...}.
local now, fresh_seconds, claim_seconds = clock(), tonumber(ARGV[1]), tonumber(ARGV[2])
local is_paused, NOT_TAGS = {}, {owner = true, parent = true, checkout = true}
for position = 3, #ARGV do is_paused[ARGV[position]] = true end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', 'cj:unclaimed', '-inf', now - claim_seconds)) do
  redis.call('HSET', 'cj:worker:' .. get(id, '_slot'), 'missed', 1) -- last choice until its next heartbeat
  free_slot(id)
  make_ready(id)
end

for _, stored in ipairs(redis.call('HVALS', 'cj:holds')) do
  local hold = cjson.decode(stored)
  if hold['until'] <= now and not hold.probing then redis.call('HDEL', 'cj:holds', hold.credential) end
end

local routes = {}
for _, route in ipairs(redis.call('SMEMBERS', 'cj:routes')) do
  if redis.call('EXISTS', 'cj:ready:' .. route) == 0 then redis.call('SREM', 'cj:routes', route)
  elseif not is_paused[owner_of(route)] then table.insert(routes, route) end
end
if not routes[1] then return {} end

local workers = {}
for _, name in ipairs(redis.call('SMEMBERS', 'cj:workers')) do
  local seen, slots, tag_words, machine, draining, missed = unpack(
    redis.call('HMGET', 'cj:worker:' .. name, 'seen', 'slots', 'tags', 'machine', 'draining', 'missed'))
  if now - tonumber(seen) < fresh_seconds then
    local worker = {name = name, machine = machine, missed = missed, tags = {}, has_lent = {}}
    for tag in string.gmatch(tag_words, '%S+') do worker.tags[tag] = true end
    local lenders = redis.call('HVALS', 'cj:loans:' .. name)
    for _, parent in ipairs(lenders) do worker.has_lent[parent] = true end
    worker.free = draining and 0 or (tonumber(slots) or 0) - redis.call('SCARD', 'cj:slots:' .. name) + #lenders
    table.insert(workers, worker)
  end
end

local function serves(worker, route)
  for tag in string.gmatch(route, '(%S+) ') do
    if not worker.tags[tag] and not NOT_TAGS[string.match(tag, '^%a*')] then return false end
  end
  local hold = get_hold(credential_of(route, worker.name))
  return not hold or hold['until'] <= now
end

-- A parent is idle while it waits for its children, so it lends its slot to one of them at a time.
local function can_lend(worker, route)
  local parent = parent_of(route)
  return parent and not worker.has_lent[parent] and get(parent, '_slot') == worker.name
end

local function comes_before(one, other)
  if not other then return true end
  for position, value in ipairs(one) do
    if value ~= other[position] then return value < other[position] end
  end
end

local function best_worker(id, route)
  local best, best_order
  local holder, source, repository = get(id, 'holder'), get(id, '_source'), get(id, '_repository')
  for _, worker in ipairs(workers) do
    local lends = can_lend(worker, route)
    if (lends or worker.free > 0) and serves(worker, route) then
      local lacks = lends and 0 or worker.machine == holder and 1 or worker.machine == source and 2
        or 4 - redis.call('SISMEMBER', 'cj:has:' .. worker.machine, repository)
      local order = {worker.missed and 1 or 0, lacks, -worker.free}
      if comes_before(order, best_order) then best, best_order = worker, order end
    end
  end
  return best
end

local function next_placement()
  local best, best_order
  for position, route in pairs(routes) do
    local lock = checkout_lock(route)
    local id = lock and redis.call('GET', lock) -- a suspended job keeps its checkout
      or redis.call('ZRANGE', 'cj:ready:' .. route, 0, 0)[1]
    local rank = id and tonumber(redis.call('ZSCORE', 'cj:ready:' .. route, id))
    local owner = owner_of(route)
    local last_turn = tonumber(redis.call('HGET', 'cj:turns', owner)) or 0
    local order = {redis.call('SCARD', 'cj:of:' .. owner .. ':slots'), last_turn, rank}
    if rank and comes_before(order, best_order) then
      local worker = best_worker(id, route)
      if worker then best, best_order = {id, route, worker}, order else routes[position] = nil end
    end
  end
  return unpack(best or {})
end

local placed = {}
while true do
  local id, route, worker = next_placement()
  if not id then return placed end
  if can_lend(worker, route) then
    worker.has_lent[parent_of(route)] = true
    redis.call('HSET', 'cj:loans:' .. worker.name, id, parent_of(route))
  else
    worker.free = worker.free - 1
  end
  redis.call('ZREM', 'cj:ready:' .. route, id)
  redis.call('SADD', 'cj:slots:' .. worker.name, id)
  redis.call('SADD', 'cj:of:' .. owner_of(route) .. ':slots', id)
  redis.call('HSET', 'cj:turns', owner_of(route), redis.call('INCR', 'cj:turn'))
  redis.call('ZADD', 'cj:unclaimed', now, id)
  put(id, '_slot', worker.name)
  if checkout_lock(route) then redis.call('SET', checkout_lock(route), id) end
  local hold = get_hold(credential_of(route, worker.name))
  if hold then -- it stays for the other jobs until this one has had an answer from the model
    hold['until'] = now + hold.pause
    put_hold(hold)
    put(id, '_probe', true)
  end
  for _, value in ipairs({id, worker.name, redis.call('HGET', job_key(id), 'name')}) do table.insert(placed, value) end
end
