-- Appends an attempt's events and applies the changes that they made, an ending included.
-- ARGV: id, token, changed fields, then seq and event in pairs.
-- Returns 1, or 0 if the attempt no longer holds the job. Safe to repeat.
local id, token, fields = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
if get(id, '_token') ~= token then return 0 end

local stored = get(id, '_seq')
if tonumber(ARGV[#ARGV - 1]) <= stored then return 1 end
if ENDINGS[get(id, 'status')] then return 0 end

-- A runner that is far ahead sends only its latest events. The tail must have no hole, so it starts afresh.
if tonumber(ARGV[4]) > stored + 1 then redis.call('XTRIM', 'cj:events:' .. id, 'MAXLEN', 0) end
for index = 4, #ARGV, 2 do
  if tonumber(ARGV[index]) > stored then add_event(id, tonumber(ARGV[index]), ARGV[index + 1]) end
end

local status = fields.status and cjson.decode(fields.status)
fields.status = nil
put_encoded(id, fields)
if fields.session_id and get(id, 'session_id') then
  redis.call('SET', 'cj:session:' .. get(id, 'session_id'), get(id, 'worktree_id'))
end
if ENDINGS[status] then end_job(id, status) end
return 1
