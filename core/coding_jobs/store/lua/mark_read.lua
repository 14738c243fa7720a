-- Takes an owner's notices off the unread lists. ARGV: the owner, then their ids. Safe to repeat.
for position = 2, #ARGV do
  local stored, number = unpack(redis.call('HMGET', notice_key(ARGV[position]), 'notice', 'number'))
  local notice = stored and cjson.decode(stored)
  if notice and notice.owner == ARGV[1] then unlist_notice('unread', notice, number) end
end
