-- KEYS: a key, its record, and its namespace's flush mark. ARGV: what to do, the
-- connection's id, max_wait and a load's life in microseconds, and more.
local key, record, op, me = KEYS[1], KEYS[2], ARGV[1], 'c' .. ARGV[2]
local maxWait, life = ARGV[3] + 0, ARGV[4] + 0
local time = redis.call('time')
local now = time[1] * 1e6 + time[2]

-- A connection's misses are grouped by span of time, so that each is watched for its own life.
local span = life / 10
local state, loads, count, newest, mine, doomed = {}, {}, 0
local fields = redis.call('hgetall', record)
for i = 1, #fields, 2 do state[fields[i]] = fields[i + 1] end
local flushed = redis.call('get', KEYS[3])
local deleted = math.max(tonumber(state.deleted) or 0, tonumber(flushed) or 0)
local deletes = (state.deleted or '') .. '/' .. (flushed or '')
local expired = {}
for field, value in pairs(state) do
  local began, n = string.match(value, '^(%d+):(%d+)$')
  if began and began + life + span < now then
    expired[#expired + 1] = field
  elseif began then
    loads[field], count = {began = began + 0, n = n + 0}, count + 1
    doomed = doomed or began + 0 <= deleted
    if not newest or began + 0 > loads[newest].began then newest = field end
    if string.match(field, '^[^:]*') == me and (not mine or began + 0 > loads[mine].began) then mine = field end
  end
end
local since = tonumber(state.since)
local leased = since and now - since < maxWait

local function save(field)
  local load = loads[field]
  if load.n > 0 then return redis.call('hset', record, field, string.format('%d:%d', load.began, load.n)) end
  count = count - 1
  return redis.call('hdel', record, field)
end
local function endLease() redis.call('hdel', record, 'since', 'holder', 'refresh') end

-- A delete that no miss has seen came after them all, whatever the clocks said.
if deleted > 0 and state.seen ~= deletes then
  for field, load in pairs(loads) do
    if load.began > deleted then
      load.began, doomed = deleted, true
      save(field)
    end
  end
end

if op == 'leave' then
  if state.holder == me then endLease() end
  return 0
end

if op == 'drop' then
  redis.call('del', key)
  return {-1, false}
end

if op == 'fill' then
  -- A pooled client may fill on any connection, so any write counts as a fill.
  -- It is dropped for as long as a load that a delete has outdated may yet land.
  local reply = false
  if doomed then
    redis.call('del', key)
  else
    local words = {unpack(ARGV, 5)}
    if state.refresh and since + life > now then -- The old value is still there, and NX would keep it.
      for i = #words, 4, -1 do
        if string.lower(words[i]) == 'nx' then table.remove(words, i) end
      end
      if string.lower(words[1]) == 'setnx' then redis.call('del', key) end
    end
    reply = redis.pcall(unpack(words))
    if type(reply) == 'table' and reply.err then return reply end
  end
  -- It stands for the newest miss, so that one that is never filled grows old.
  local filler = mine or not doomed and newest
  if filler then
    loads[filler].n = loads[filler].n - 1
    save(filler)
  end
  if count == 0 then
    redis.call('del', record)
  elseif not doomed or state.holder == me then
    endLease()
  end
  return {doomed and -1 or since and now - since or 0, reply}
end

-- The rest is for a reader. It answers with the value, or with 0 to wait, 1 for
-- the lease, or 2 for a miss without it.
if op == 'refresh' then
  if leased or doomed or redis.call('pttl', key) > ARGV[5] + 0 then return 0 end
else
  local value = redis.call('get', key)
  if value then return value end
  if op == 'claim' and leased and state.holder ~= me then return 0 end
end
local when = string.format(':%d', now / span)
local field = ((loads[me .. when] or count < 256) and me or 'c0') .. when
loads[field] = loads[field] or {began = now, n = 0}
loads[field].n = loads[field].n + 1
save(field)
if deleted > 0 then redis.call('hset', record, 'seen', deletes) end
if #expired > 0 then redis.call('hdel', record, unpack(expired)) end
local leases = not leased and not doomed
if leases then
  endLease()
  redis.call('hset', record, 'since', string.format('%d', now), 'holder', me)
  if op == 'refresh' then redis.call('hset', record, 'refresh', 1) end
end
redis.call('pexpire', record, math.ceil(life / 1000))
return leases and 1 or 2
