-- KEYS are an entry, its tenant's epoch, and its tenant's clock.
local format, headerSize = '>c4c1c8dc8c8c8dddI4I4', 77
local noToken = '\0\0\0\0\0\0\0\0'
local time = redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local raw, epoch = text(KEYS[1]), text(KEYS[2])
epoch = epoch and #epoch == 8 and epoch
local magic, kind, lease, leaseEnd, id, entryEpoch, era, stamp, freshEnd, _, version, tagBytes
if raw and #raw >= headerSize then
  magic, kind, lease, leaseEnd, id, entryEpoch, era, stamp, freshEnd, _, version, tagBytes = struct.unpack(format, raw)
end
-- current is false for what is foreign, or was outdated with its whole tenant.
local current = magic == '\0sb1' and entryEpoch == epoch and headerSize + tagBytes <= #raw

local function tagKey(tag) return string.sub(KEYS[2], 1, -6) .. 'tag:' .. tag end

-- covers reports whether a tag's record has been there since a reading of the clock.
local function covers(record, era, stamp)
  return record and string.sub(record, 1, 8) == era and string.sub(record, 9) + 0 <= stamp
end

-- usable reports whether the entry holds a result that nothing has outdated.
local function usable(wantedVersion, rejected)
  if not current or kind == 'l' or version ~= wantedVersion + 0 or id == rejected then return false end
  local at, last = headerSize + 1, headerSize + tagBytes
  if at >= last then return true end
  text(KEYS[3]) -- A client that tracks hears of outdated tags by the clock.
  for _ = 1, 256 do
    local size = string.byte(raw, at) * 256 + string.byte(raw, at + 1)
    if not covers(reading(tagKey(string.sub(raw, at + 2, at + 1 + size))), era, stamp) then return false end
    at = at + 2 + size
    if at >= last then return true end
  end
  return false
end

local function found() return struct.pack('>d', freshEnd - now) .. raw end
-- No lease is this long, unless it is damaged or the server's clock has gone back.
local function holder() return current and leaseEnd > now and leaseEnd < now + 10000 and lease end
