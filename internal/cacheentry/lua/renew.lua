-- ARGV: the token, and the lease's new length, which is 0 to give it up.
local length = ARGV[2] + 0
if not current or lease ~= ARGV[1] then return 0 end
if length > 0 then
  setLease(lease, now + length)
  for i = 1, 3 do outlast(KEYS[i], length) end
elseif kind == 'l' then
  redis.call('del', KEYS[1])
else
  setLease(noToken, 0)
end
return 1
