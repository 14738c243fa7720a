-- queued or suspended -> cancelled or failed. A cancel that finds the job running is stored as a request to its runner.
-- Returns 1 if the job ended here.
local id, status, fields, event = ARGV[1], ARGV[2], cjson.decode(ARGV[3]), ARGV[4]
local before = get(id, 'status')

if has_no_runner(id) then
  put_encoded(id, fields)
  add_next_event(id, event)
  end_job(id, status)
  return 1
end
if status == 'cancelled' and before and not ENDINGS[before] then request_cancel(id) end
return 0
