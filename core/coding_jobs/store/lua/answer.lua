-- waiting -> running, or queued if the job was suspended. Of several answers to one request the first wins.
-- Returns 1, or 0 if the request is no longer open. Safe to repeat with the same answer id.
local id, request_id, answer_id, order, at = unpack(ARGV)
if has_order(id, answer_id) then return 1 end
local request = get(id, 'request')
if not request or request.id ~= request_id then return 0 end

put_encoded(id, {request = 'null'})
add_order(id, answer_id, order)
if get(id, '_slot') then
  set_status(id, 'running')
else
  set_status(id, 'queued')
  add_status_event(id, 'queued', 'queued: ' .. request_id .. ' has its answer', at)
  make_ready(id)
  wake_dispatcher()
end
return 1
