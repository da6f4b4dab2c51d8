-- KEYS are a tenant's epoch, its clock, and the records of some tags. ARGV is a new token.
for i = 3, #KEYS do redis.call('del', KEYS[i]) end
local clock, reply = reading(KEYS[2])
if clock then
  reply = redis.pcall('set', KEYS[2], string.sub(clock, 1, 8) .. string.format('%d', string.sub(clock, 9) + 1), 'keepttl')
else
  reply = redis.pcall('set', KEYS[2], ARGV[1] .. '0', 'px', 1000)
end
if reply.err then redis.call('del', KEYS[1], KEYS[2]) end -- With no memory for that, everything is outdated.
return 1
