-- Appends an attempt's events and applies the changes that they made: running <-> waiting, a suspension, an ending.
-- ARGV: id, token, changed fields, the name of today's usage, the time, then seq and event in pairs.
-- Returns 1, or 0 if the attempt no longer holds the job. Safe to repeat.
local id, token, fields, usage_name, at = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4], ARGV[5]
local LONGEST_PAUSE, USAGE_KEPT_SECONDS = 1800, 400 * 86400
if get(id, '_token') ~= token then return 0 end

local stored = get(id, '_seq')
if tonumber(ARGV[#ARGV - 1]) <= stored then return 1 end
if ENDINGS[get(id, 'status')] then return 0 end

local function count_usage()
  local has_grown = false
  for _, name in ipairs({'input_tokens', 'output_tokens', 'cost_usd'}) do
    local total = 0
    for _, attempt in ipairs(get(id, 'attempts')) do total = total + (tonumber(attempt.usage[name]) or 0) end
    local more = total - (get(id, '_counted_' .. name) or 0)
    if more ~= 0 then
      index('HINCRBYFLOAT', usage_name, get(id, 'owner'), name, string.format('%.8f', more))
      index('EXPIRE', usage_name, get(id, 'owner'), USAGE_KEPT_SECONDS)
      put(id, '_counted_' .. name, total)
      has_grown = true
    end
  end
  if has_grown and get(id, '_probe') then -- the model has answered, so the credential works again
    redis.call('HDEL', job_key(id), '_probe')
    redis.call('HDEL', 'cj:holds', credential_of(get(id, '_route'), get(id, 'worker')))
    wake_dispatcher()
  end
end

local function start_hold(hold)
  local earlier = get_hold(hold.credential)
  if (tonumber(hold['until']) or 0) > clock() then return put_hold(hold) end
  if earlier and not get(id, '_probe') then return end -- it ran into the same wall as the job that began the hold
  hold.probing = true
  if earlier then hold.pause = math.max(hold.pause, math.min(2 * earlier.pause, LONGEST_PAUSE)) end
  hold['until'] = clock() + hold.pause
  put_hold(hold)
  if hold.reason == 'login_failed' and (earlier or {}).reason ~= hold.reason then
    notify_expired_login(id, hold.agent, at)
  end
end

local function suspend(hold)
  if hold ~= cjson.null then
    start_hold(hold)
    put_encoded(id, {request = 'null'})
  end
  release(id, at)
end

-- A runner that is far ahead sends only its latest events. The tail must have no hole, so it starts afresh.
if tonumber(ARGV[6]) > stored + 1 then redis.call('XTRIM', 'cj:events:' .. id, 'MAXLEN', 0) end
for index = 6, #ARGV, 2 do
  if tonumber(ARGV[index]) > stored then add_event(id, tonumber(ARGV[index]), ARGV[index + 1]) end
end

local status, suspension = fields.status and cjson.decode(fields.status), fields.suspension
fields.status, fields.suspension = nil, nil
put_encoded(id, fields)
if fields.holder then redis.call('SADD', 'cj:has:' .. get(id, 'holder'), get(id, '_repository')) end
if fields.attempts then count_usage() end
if fields.session_id and get(id, 'session_id') then
  redis.call('SET', session_key(id), get(id, 'first_id'))
end
if suspension then
  suspend(cjson.decode(suspension).hold)
elseif ENDINGS[status] then
  end_job(id, status)
elseif status then
  set_status(id, status)
end
if fields.request and get(id, 'request') then notify_request(id, get(id, 'request')) end
return 1
