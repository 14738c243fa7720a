-- Shared by every script, ahead of the prelude. A notice is a hash, listed by its number in streams, which allow
-- blocking reads. `cj:outbox:DESTINATION` is what a channel or chat has yet to get, and `cj:outbox` when each is due.
local NOTICES_KEPT, SUMMARY_BYTES = 20000, 1200

local function notice_key(id) return 'cj:notice:' .. id end

local EVERY_NOTICE = 'cj:notices:every'

-- `kind` is all or unread.
local function notice_lists(kind, notice)
  local owners = 'cj:of:' .. notice.owner .. ':notices:' .. kind .. ':'
  return {owners, notice.origin ~= cjson.null and owners .. notice.origin or nil}
end

local function unlist_notice(kind, notice, number)
  for _, list in ipairs(notice_lists(kind, notice)) do
    redis.call('XDEL', list, number)
    if redis.call('XLEN', list) == 0 then redis.call('DEL', list) end
  end
  redis.call('SREM', 'cj:notices:given_up', notice.id)
end

local function leave_outbox(destination, id)
  redis.call('ZREM', 'cj:outbox:' .. destination, id)
  if redis.call('EXISTS', 'cj:outbox:' .. destination) == 1 then return end
  redis.call('ZREM', 'cj:outbox', destination)
  redis.call('HDEL', 'cj:outbox_failures', destination)
end

local function wake_courier()
  if redis.call('LLEN', 'cj:outbox_wake') == 0 then redis.call('LPUSH', 'cj:outbox_wake', 1) end
end

local function drop_oldest_notice()
  local number, fields = unpack(redis.call('XRANGE', EVERY_NOTICE, '-', '+', 'COUNT', 1)[1])
  redis.call('XDEL', EVERY_NOTICE, number)
  local notice = cjson.decode(redis.call('HGET', notice_key(fields[2]), 'notice'))
  for _, kind in ipairs({'all', 'unread'}) do unlist_notice(kind, notice, number) end
  for _, destination in ipairs(notice.channels) do leave_outbox(destination, notice.id) end
  redis.call('DEL', notice_key(notice.id))
end

local function post_notice(encoded)
  local notice = cjson.decode(encoded)
  if redis.call('HSETNX', notice_key(notice.id), 'notice', encoded) == 0 then return end
  local number = redis.call('INCR', 'cj:notices:count')
  redis.call('HSET', notice_key(notice.id), 'number', number)
  for _, kind in ipairs({'all', 'unread'}) do
    for _, list in ipairs(notice_lists(kind, notice)) do redis.call('XADD', list, number, 'id', notice.id) end
  end
  for _, destination in ipairs(notice.channels) do
    redis.call('ZADD', 'cj:outbox:' .. destination, number, notice.id)
    redis.call('ZADD', 'cj:outbox', 'NX', 0, destination)
    wake_courier()
  end
  redis.call('XADD', EVERY_NOTICE, number, 'id', notice.id)
  if redis.call('XLEN', EVERY_NOTICE) > NOTICES_KEPT then drop_oldest_notice() end
end

-- Cut between characters, or the notice would not be UTF-8.
local function start_of(text)
  if #text <= SUMMARY_BYTES then return text end
  return string.gsub(string.sub(text, 1, SUMMARY_BYTES), '[\192-\255][\128-\191]*$', '') .. '…'
end

-- The job's fields are copied as they are stored, since cjson would turn [] into {}.
local function post_job_notice(job_id, notice)
  local names = {'origin', 'notify', 'changes', 'verify', 'worktree_id', 'session_id', 'owner'}
  local values = redis.call('HMGET', 'cj:job:' .. job_id, unpack(names))
  values[2] = values[2] or '[]'
  if values[1] == 'null' and values[2] == '[]' then return end
  notice.job_id, notice.summary, names[2] = job_id, start_of(notice.summary), 'channels'
  local encoded = string.sub(cjson.encode(notice), 1, -2)
  for index, name in ipairs(names) do encoded = encoded .. ',"' .. name .. '":' .. values[index] end
  post_notice(encoded .. '}')
end

