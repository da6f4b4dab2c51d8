-- ARGV: version, the id of an entry to reject, a new token, and the lease's length.
-- It answers as read does, or with a ticket: the token, the epoch and the clock.
local token, length = ARGV[3], ARGV[4] + 0
if usable(ARGV[1], ARGV[2]) and freshEnd > now then return found() end
if holder() then return {holder(), ''} end
local clock, keeps = reading(KEYS[3]), usable(ARGV[1], '')
if not epoch then
  epoch = token
  redis.call('set', KEYS[2], epoch)
end
if not clock then
  clock = token .. '0'
  redis.call('set', KEYS[3], clock)
end
outlast(KEYS[2], length)
outlast(KEYS[3], length)
if keeps then -- Others go on reading it, or may yet fall back on it.
  setLease(token, now + length)
  outlast(KEYS[1], length)
else
  redis.call('set', KEYS[1], struct.pack(format, '\0sb1', 'l', token, now + length, noToken, epoch, noToken, 0, 0, 0, 0, 0), 'px', length)
end
return {token, '', clock}
