-- Extends an attempt's lease. Returns 1, or 0 if the attempt no longer holds the job.
local id, token = unpack(ARGV)
if get(id, '_token') ~= token then return 0 end
redis.call('ZADD', 'cj:leases', 'XX', clock() + get(id, 'lease'), id)
return 1
