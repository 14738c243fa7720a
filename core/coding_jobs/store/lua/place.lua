-- Gives ready jobs, most urgent first, to live workers that have a free slot and every tag of the job's route.
-- A placement that nobody claimed in time is taken back first: its message was lost, or its worker died.
-- Returns {job id, worker, name as JSON, ...}.
local now, fresh_seconds, claim_seconds = clock(), tonumber(ARGV[1]), tonumber(ARGV[2])

for _, id in ipairs(redis.call('ZRANGEBYSCORE', 'cj:unclaimed', '-inf', now - claim_seconds)) do
  free_slot(id)
  make_ready(id)
end

local function serves(tags, route)
  for tag in string.gmatch(route, '(%S+) ') do
    if not tags[tag] and not checkout_lock(tag) and not parent_of(tag) then return false end
  end
  local hold = get_hold(credential_of(route))
  return not hold or hold['until'] <= now
end

for _, stored in ipairs(redis.call('HVALS', 'cj:holds')) do
  local hold = cjson.decode(stored)
  if hold['until'] <= now and not hold.probing then redis.call('HDEL', 'cj:holds', hold.credential) end
end

-- The hold stays for the other jobs until this one has had an answer from the model.
local function let_probe(id, hold)
  hold['until'] = now + hold.pause
  put_hold(hold)
  put(id, '_probe', true)
end

local function most_urgent(tags, is_eligible)
  local best, best_rank, best_route
  for _, route in ipairs(redis.call('SMEMBERS', 'cj:routes')) do
    local first = redis.call('ZRANGE', 'cj:ready:' .. route, 0, 0)[1]
    if not first then redis.call('SREM', 'cj:routes', route) end
    local lock = checkout_lock(route)
    local id = lock and redis.call('GET', lock) or first -- a suspended job keeps its checkout
    local rank = id and tonumber(redis.call('ZSCORE', 'cj:ready:' .. route, id))
    if rank and (not best or rank < best_rank) and is_eligible(route) and serves(tags, route) then
      best, best_rank, best_route = id, rank, route
    end
  end
  return best, best_route
end

local placed = {}

local function place(id, route, worker)
  redis.call('ZREM', 'cj:ready:' .. route, id)
  redis.call('SADD', 'cj:slots:' .. worker, id)
  redis.call('ZADD', 'cj:unclaimed', now, id)
  put(id, '_slot', worker)
  if checkout_lock(route) then redis.call('SET', checkout_lock(route), id) end
  local hold = get_hold(credential_of(route))
  if hold then let_probe(id, hold) end
  for _, value in ipairs({id, worker, redis.call('HGET', job_key(id), 'name')}) do table.insert(placed, value) end
end

-- A parent is idle while it waits for its children, so it lends its slot to one of them at a time.
local function lend_slots(worker, tags)
  local loans, has_lent = 'cj:loans:' .. worker, {}
  for _, parent in ipairs(redis.call('HVALS', loans)) do has_lent[parent] = true end
  local function can_borrow(route)
    local parent = parent_of(route)
    return parent and not has_lent[parent] and get(parent, '_slot') == worker
  end
  while true do
    local id, route = most_urgent(tags, can_borrow)
    if not id then return redis.call('HLEN', loans) end
    has_lent[parent_of(route)] = true
    redis.call('HSET', loans, id, parent_of(route))
    place(id, route, worker)
  end
end

for _, worker in ipairs(redis.call('SMEMBERS', 'cj:workers')) do
  local seen, slots, tag_words = unpack(redis.call('HMGET', 'cj:worker:' .. worker, 'seen', 'slots', 'tags'))
  if now - tonumber(seen) < fresh_seconds then
    local tags = {}
    for tag in string.gmatch(tag_words, '%S+') do tags[tag] = true end
    local on_loan = lend_slots(worker, tags)
    for _ = redis.call('SCARD', 'cj:slots:' .. worker) - on_loan + 1, tonumber(slots) or 0 do
      local id, route = most_urgent(tags, function() return true end)
      if not id then break end
      place(id, route, worker)
    end
  end
end
return placed
