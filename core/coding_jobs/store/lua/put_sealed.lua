-- Stores a user's secret or login, and lets the jobs that were held on their old one try again.
-- ARGV: the hash, the name, the entry, the version that it must replace (empty: any), the start of the user's accounts.
local shelf, name, entry, replacing, accounts = unpack(ARGV)
local current = redis.call('HGET', shelf, name)
if replacing ~= '' and (not current or cjson.decode(current).version ~= replacing) then return end
redis.call('HSET', shelf, name, entry)
for _, account in ipairs(redis.call('HKEYS', 'cj:holds')) do
  -- A refresh is the same account still, so it ends no usage limit.
  if string.sub(account, 1, #accounts) == accounts and (replacing == '' or get_hold(account).reason == 'login_failed') then
    redis.call('HDEL', 'cj:holds', account)
    wake_dispatcher()
  end
end
