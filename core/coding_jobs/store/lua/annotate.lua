-- Records on a worktree's latest job what the user did to the worktree after that job had ended.
-- Returns 1, or 0 if another job has followed it.
local id, fields, in_review = ARGV[1], cjson.decode(ARGV[2]), ARGV[3]
local worktree = get(id, 'worktree_id')
if redis.call('LINDEX', 'cj:worktree:' .. worktree, -1) ~= id or not ENDINGS[get(id, 'status')] then return 0 end
put_encoded(id, fields)
if in_review ~= 'null' then set_in_review(id, in_review == 'true') end
return 1
