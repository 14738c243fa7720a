-- Shared by every script, ahead of the prelude: what a job's notices say. Each is posted in the transition it is about.
local function job_fields(id, ...)
  local job, names = {}, {...}
  for index, value in ipairs(redis.call('HMGET', 'cj:job:' .. id, ...)) do
    if value and value ~= 'null' then job[names[index]] = cjson.decode(value) end
  end
  return job
end

local function notice_id(job_or_request_id) return 'nt_' .. string.sub(job_or_request_id, 4) end

-- A child's ending is its parent's business, unless someone else has resumed it.
local function notify_ending(id, status)
  local job = job_fields(id, 'parent_id', 'resumed_from', 'name', 'error', 'result', 'changes', 'finished_at')
  if job.parent_id and not job.resumed_from then return end
  local command, outcome = 'show', job.error or job.result
  if status ~= 'succeeded' then command = 'resume' elseif job.changes.files > 0 then command = 'diff' end
  post_job_notice(id, {
    id = notice_id(id), kind = 'ending', status = status, summary = job.name .. (outcome and ' — ' .. outcome or ''),
    next_command = 'coding-jobs ' .. command .. ' ' .. id, created_at = job.finished_at or '',
  })
end

local function notify_request(id, request)
  local command = request.kind == 'question' and 'answer ' .. request.id .. ' "TEXT"' or 'approve ' .. request.id
  post_job_notice(id, {
    id = notice_id(request.id), kind = 'request', status = 'waiting', summary = request.title, request_id = request.id,
    next_command = 'coding-jobs ' .. command, created_at = request.created_at,
  })
end

local function notify_expired_login(id, agent, at)
  local is_own = string.match(job_fields(id, '_route')._route, '/own$')
  post_job_notice(id, {
    id = notice_id(id) .. '_login' .. #job_fields(id, 'attempts').attempts, kind = 'login', status = 'queued',
    summary = 'The login of ' .. agent .. ' has expired, so its jobs are held; log in again'
      .. (is_own and '.' or ' with its own CLI.'),
    next_command = is_own and 'coding-jobs login ' .. agent or 'coding-jobs lift', created_at = at,
  })
end

