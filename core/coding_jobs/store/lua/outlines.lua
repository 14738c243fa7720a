-- Reads, for a search, a little of each of the newest jobs in some indexes.
-- ARGV: how many, the highest number, the indexes. Returns JSON: [[number, id, agent, repository, text], ...].
local limit, PROMPT_BYTES, found = tonumber(ARGV[1]), 2000, {}
for position = 3, #ARGV do
  local entries = redis.call('ZREVRANGEBYSCORE', ARGV[position], ARGV[2], 0, 'WITHSCORES', 'LIMIT', 0, limit)
  for at = 1, #entries, 2 do found[#found + 1] = {id = entries[at], number = tonumber(entries[at + 1])} end
end
table.sort(found, function(a, b) return a.number > b.number end)

local rows = {}
for at = 1, math.min(#found, limit) do
  local id = found[at].id
  local job = job_fields(id, 'agent', 'roots', 'name', 'prompt', 'worktree_id')
  local root = job.roots[1]
  local repo = type(root.source) == 'table' and root.source.repo or root.repo
  local prompt = job.prompt
  if #prompt > PROMPT_BYTES then prompt = string.gsub(string.sub(prompt, 1, PROMPT_BYTES), '[\192-\255][\128-\191]*$', '') end
  local text = table.concat({id, job.worktree_id, job.agent, repo, root.branch, job.name, prompt}, '\n')
  rows[at] = cjson.encode({found[at].number, id, job.agent, repo, text})
end
return '[' .. table.concat(rows, ',') .. ']'
