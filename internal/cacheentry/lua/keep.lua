-- outlast makes a record live at least so long. It writes seldom, because each
-- write tells every local tier to drop what depends on the record.
local function outlast(key, milliseconds)
  if redis.call('pttl', key) < milliseconds then redis.call('pexpire', key, 2 * milliseconds) end
end

local function setLease(token, ends)
  redis.call('setrange', KEYS[1], 5, token .. struct.pack('>d', ends))
end
