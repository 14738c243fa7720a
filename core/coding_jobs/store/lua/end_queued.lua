-- queued or suspended -> cancelled or failed. A cancel that finds the job running is stored as a request to its runner.
-- Returns 1 if the job ended here.
local id, status, fields, event = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4]
local before = get(id, 'status')

if before == 'queued' or (before == 'waiting' and not get(id, '_slot')) then
  put_encoded(id, fields)
  add_next_event(id, event)
  end_job(id, status)
  return 1
end
if status == 'cancelled' and before and not ENDINGS[before] and not get(id, 'cancel_requested') then
  put(id, 'cancel_requested', true)
  redis.call('XADD', 'cj:control:' .. id, '*', 'e', '{"kind": "cancel"}')
end
return 0
