-- Takes jobs from runners that are out of contact: running or waiting -> queued with failover, else -> orphaned.
-- ARGV: the time, lost_after, and the id of one job that its user gives up now, or '' for a sweep.
local at, lost_after, only = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local now, LONGEST_GAP = clock(), 8

local function take(id, goes_on)
  local silent = get(id, 'worker') .. ' is out of contact'
  redis.call('HDEL', job_key(id), '_token')
  put_encoded(id, {phase = 'null'})
  if not goes_on then
    return end_as(id, 'orphaned', 'lost', silent .. '; if it comes back, its work is kept on a side ref.', at)
  end
  put(id, 'reason', 'failover')
  redis.call('HSET', 'cj:worker:' .. get(id, 'worker'), 'missed', 1) -- or it would be first choice, having the worktree
  put_encoded(id, {request = 'null'})
  add_status_event(id, 'queued', 'queued again, to go on from its last checkpoint: ' .. silent, at)
  release(id, at)
end

if only ~= '' then
  if (tonumber(redis.call('ZSCORE', 'cj:leases', only)) or now) < now then take(only, false) end
  return
end
if redis.call('EXISTS', 'cj:leases') == 0 then return end

-- While Redis or the dispatcher was away or asleep, no runner could be heard. Each gets a whole lease from then on.
local swept, listening_since = unpack(redis.call('HMGET', 'cj:sweep', 'at', 'since'))
if now - (tonumber(swept) or 0) > LONGEST_GAP then listening_since = now end
redis.call('HSET', 'cj:sweep', 'at', now, 'since', listening_since)

local lapsed = redis.call('ZRANGEBYSCORE', 'cj:leases', '-inf', now, 'WITHSCORES')
for position = 1, #lapsed, 2 do
  local id, lease = lapsed[position], get(lapsed[position], 'lease')
  local is_lost = now - lapsed[position + 1] + lease > lost_after
  if now - listening_since > lease and (get(id, 'failover') or is_lost) then take(id, get(id, 'failover')) end
end
