-- Accepts a steer for as long as the job's runner has not closed the door.
-- Returns 1, or 0 if it is too late. Safe to repeat.
local id, steer_id, order = unpack(ARGV)
if has_order(id, steer_id) then return 1 end
if not get(id, 'steerable') or get(id, 'cancel_requested') then return 0 end
add_order(id, steer_id, order)
return 1
