-- Deletes the records of a worktree's jobs, if they have all ended. Their keys stay used.
-- Returns their ids.
local worktree = ARGV[1]
local ids = redis.call('LRANGE', 'cj:worktree:' .. worktree, 0, -1)
if not ids[1] or not ENDINGS[get(ids[#ids], 'status')] then return {} end
local owner = get(ids[1], 'owner')
for _, id in ipairs(ids) do
  if get(id, 'session_id') then redis.call('DEL', session_key(id)) end
  for _, name in ipairs({'ids', 'jobs', 'jobs:' .. get(id, 'status')}) do index('ZREM', name, owner, id) end
  redis.call('DEL', job_key(id), 'cj:events:' .. id, 'cj:control:' .. id, 'cj:line:' .. id)
end
for _, name in ipairs({'ids', 'worktrees', 'worktrees:in_review'}) do index('ZREM', name, owner, worktree) end
redis.call('DEL', 'cj:worktree:' .. worktree)
return ids
