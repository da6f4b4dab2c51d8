-- ARGV: the token, the clock of its ticket, kind, version, delta, how long the
-- result is fresh, how long it is kept, the payload, and the tags.
-- It answers 1 if nothing has outdated the load since the ticket.
if not current or lease ~= ARGV[1] then return 0 end
local ticket, life = ARGV[2], ARGV[7] + 0
local era, stamp = string.sub(ticket, 1, 8), string.sub(ticket, 9) + 0
local clock, tags, accepted = reading(KEYS[3]), {}, true
redis.call('del', KEYS[1]) -- After a delete, a full server lets a script write.
for i = 9, #ARGV do
  local key = tagKey(ARGV[i])
  local record = reading(key)
  if not covers(record, era, stamp) then
    -- Tags are known only now. If any was outdated during the load, it may have
    -- been this one. The record is made all the same, for the next load.
    if not clock then return 0 end
    accepted = accepted and clock == ticket
    if not covers(record, string.sub(clock, 1, 8), math.huge) then redis.call('set', key, clock) end
  end
  outlast(key, life)
  tags[i - 8] = struct.pack('>H', #ARGV[i]) .. ARGV[i]
end
if not accepted then return 0 end
tags = table.concat(tags)
local header = struct.pack(format, '\0sb1', ARGV[3], noToken, 0, lease, epoch, era, stamp, now + ARGV[6], ARGV[5] + 0, ARGV[4] + 0, #tags)
redis.call('set', KEYS[1], header .. tags .. ARGV[8], 'px', life)
outlast(KEYS[2], life)
outlast(KEYS[3], life)
return 1
