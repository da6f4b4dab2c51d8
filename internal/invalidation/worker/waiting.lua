#!lua flags=allow-oom
-- KEYS: the waiting list, and the count of its bytes. ARGV is "drop" and entries, or
-- else "add", the most bytes, and entries. It answers with 1 or 0 for each that it
-- was to drop, and with -1 if it has no room to add. It runs on a full server too,
-- since the deletions that would be held up are what makes room.
local bytes, answer = tonumber(redis.call('get', KEYS[2])) or 0, {}
local function size(entry) return #entry + 100 end
if redis.call('exists', KEYS[1]) == 0 then bytes = 0 end
if ARGV[1] == 'drop' then
  for i = 2, #ARGV do
    answer[i - 1] = redis.call('zrem', KEYS[1], ARGV[i])
    bytes = bytes - answer[i - 1] * size(ARGV[i])
  end
elseif bytes >= ARGV[2] + 0 then
  return -1
else
  for i = 3, #ARGV do
    bytes = bytes + redis.call('zadd', KEYS[1], 0, ARGV[i]) * size(ARGV[i])
  end
end
if redis.call('exists', KEYS[1]) == 0 then
  redis.call('del', KEYS[2])
else
  redis.call('set', KEYS[2], bytes)
end
return answer
