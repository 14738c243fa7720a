-- Deletes the records of a worktree's jobs, if they have all ended. Their keys stay used.
-- Returns their ids.
local worktree = ARGV[1]
local ids = redis.call('LRANGE', 'cj:worktree:' .. worktree, 0, -1)
if not ids[1] or not ENDINGS[get(ids[#ids], 'status')] then return {} end
for _, id in ipairs(ids) do
  if get(id, 'session_id') then redis.call('DEL', 'cj:session:' .. get(id, 'session_id')) end
  for _, index in ipairs({'cj:ids', 'cj:jobs', 'cj:jobs:' .. get(id, 'status')}) do redis.call('ZREM', index, id) end
  redis.call('DEL', job_key(id), 'cj:events:' .. id, 'cj:control:' .. id, 'cj:line:' .. id)
end
for _, index in ipairs({'cj:ids', 'cj:worktrees', 'cj:worktrees:in_review'}) do redis.call('ZREM', index, worktree) end
redis.call('DEL', 'cj:worktree:' .. worktree)
return ids
