#!lua flags=allow-oom
-- KEYS: the letters, and the count of their bytes. ARGV is "drop" and ids, or else
-- "add", the most letters, the most bytes, and seven fields for each letter. It
-- answers with the number removed. It runs on a full server too, since a letter
-- that could not be stored would hold up every event behind it.
local bytes, removed = tonumber(redis.call('get', KEYS[2])) or 0, 0
local function size(fields)
  local total = 0
  for i = 2, #fields, 2 do total = total + #fields[i] end
  return total
end
local function remove(from, to)
  local letter = redis.call('xrange', KEYS[1], from, to, 'count', 1)[1]
  if letter then bytes, removed = bytes - size(letter[2]), removed + redis.call('xdel', KEYS[1], letter[1]) end
  return letter
end
if redis.call('xlen', KEYS[1]) == 0 then bytes = 0 end
if ARGV[1] == 'drop' then
  for i = 2, #ARGV do remove(ARGV[i], ARGV[i]) end
else
  for i = 4, #ARGV, 7 do
    local fields = {'source', ARGV[i], 'event', ARGV[i + 1], 'type', ARGV[i + 2], 'data', ARGV[i + 3], 'reason', ARGV[i + 4], 'unreadable', ARGV[i + 5]}
    if ARGV[i + 6] ~= '' then fields[13], fields[14] = 'message', ARGV[i + 6] end
    redis.call('xadd', KEYS[1], '*', unpack(fields))
    bytes = bytes + size(fields)
  end
  while (redis.call('xlen', KEYS[1]) > ARGV[2] + 0 or bytes > ARGV[3] + 0) and remove('-', '+') do end
end
if redis.call('xlen', KEYS[1]) == 0 then
  redis.call('del', KEYS[1], KEYS[2])
else
  redis.call('set', KEYS[2], bytes)
end
return removed
