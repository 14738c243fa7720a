-- Lets the next job on a credential try at once, if that credential is held for this reason.
local hold = get_hold(ARGV[1])
if hold and hold.reason == ARGV[2] then
  hold['until'] = clock()
  put_hold(hold)
end
