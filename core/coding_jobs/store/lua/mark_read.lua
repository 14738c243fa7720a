-- Takes notices off the unread lists. Safe to repeat.
for _, id in ipairs(ARGV) do
  local notice, number = unpack(redis.call('HMGET', notice_key(id), 'notice', 'number'))
  if notice then unlist_notice('unread', cjson.decode(notice), number) end
end
