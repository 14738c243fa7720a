-- Refuses all further steers, unless one has come in that the runner has not seen.
-- Returns the number of accepted orders: the door is closed if that is the number seen.
local id, token, seen = ARGV[1], ARGV[2], tonumber(ARGV[3])
local accepted = get(id, 'orders_accepted')
if accepted == seen and get(id, '_token') == token then put(id, 'steerable', false) end
return accepted
