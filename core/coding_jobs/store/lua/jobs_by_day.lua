-- Counts the jobs that were queued between each two moments, by status. Numbers rise with time, so a binary search
-- finds the first job of a day. ARGV: the index of all jobs, the statuses, the moments in UTC.
local jobs, rows = ARGV[1], {}

local function first_number_from(moment)
  local low, high = 0, redis.call('ZCARD', jobs)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if get(redis.call('ZRANGE', jobs, middle, middle)[1], 'created_at') < moment then low = middle + 1 else high = middle end
  end
  return redis.call('ZRANGE', jobs, low, low, 'WITHSCORES')[2] or '+inf'
end

local from = first_number_from(ARGV[3])
for position = 4, #ARGV do
  local to, row = first_number_from(ARGV[position]), {}
  for status in string.gmatch(ARGV[2], '%S+') do
    row[#row + 1] = redis.call('ZCOUNT', jobs .. ':' .. status, from, '(' .. to)
  end
  rows[#rows + 1], from = row, to
end
return rows
