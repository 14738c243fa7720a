-- Names on a job the commits of an attempt that had lost it. Safe to repeat.
local id, commits = unpack(ARGV)
local known = redis.call('HGET', job_key(id), 'late_commits')
if not known or string.find(known, commits, 1, true) then return end
known = known == '[]' and '[' or string.sub(known, 1, -2) .. ','
redis.call('HSET', job_key(id), 'late_commits', known .. commits .. ']')
