-- A gateway runs these scripts for logins that may run no other, and with any
-- arguments. So each bounds its work, whatever it is given and whatever is stored.
if #KEYS > 514 or #ARGV > 264 or #KEYS[2] > 512 then return {err = 'ERR these are not the arguments of the cache library'} end

-- text returns a key's value. One of another type counts as missing.
local function text(key)
  local value = redis.pcall('get', key)
  if type(value) ~= 'table' then return value end
  return not string.find(value.err, 'WRONGTYPE', 1, true) and redis.call('get', key)
end

-- reading returns the clock, or a tag's record. One that is damaged counts as missing.
local function reading(key)
  local value = text(key)
  return value and #value < 24 and string.find(value, '^%d+$', 9) and value
end
