-- Puts a stand-in before real that answers the commands which list keys from names
-- that the gateway has sent along. It works on stored names. See Listing for its arguments.
do
  local server, sub, find, lower = real, string.sub, string.find, string.lower
  local function pop() return table.remove(ARGV) end
  local grants, stem, journal, info, tally = pop(), pop(), pop(), pop(), pop()
  local none = journal .. ':none'
  local names, known = {}, {}
  local function add(name)
    if not known[name] then known[name], names[#names + 1] = true, name end
  end
  local function granted(name) return find(string.match(grants, '^[^#]*'), name, 1, true) end
  local function exists(name) return server('exists', name) == 1 end

  -- The names are a moment old. So that two such scripts cannot each miss the
  -- other's key, they note in a journal the keys that they make.
  local function note(name)
    add(name)
    if #name > 1024 then return end
    local now = server('time')[1]
    server('zadd', journal, now, name)
    server('zremrangebyscore', journal, 0, now - 10)
    server('zremrangebyrank', journal, 0, -__MAX_NAMES__ - 1)
    server('expire', journal, 10)
  end
  for _ = 1, pop() + 0 do add(pop()) end
  for _ = 1, pop() + 0 do
    local written = pop()
    if exists(written) then note(written) end
  end
  local function watch(...)
    local app, missing, args = string.match(prefix, '^[^:]*:[^:@]*'), {}, {...}
    for i = 2, #args do
      local arg = args[i]
      if type(arg) == 'string' and sub(arg, 1, #app) == app and not exists(arg) then missing[#missing + 1] = arg end
    end
    local reply = server(...)
    for _, name in ipairs(missing) do
      if exists(name) then note(name) end
    end
    return reply
  end

  local function list(wanted)
    for _, name in ipairs(server('zrange', journal, 0, -1)) do add(name) end
    local found = {}
    for _, name in ipairs(names) do
      if wanted(name) and exists(name) then found[#found + 1] = name end
    end
    return found
  end
  local function here(name) return sub(name, 1, #prefix) == prefix end
  -- database returns the number of the database that has a name, if that is the namespace's.
  local function database(name)
    local app, db, rest = string.match(name, '^([^:]*:[^:@]*)@?(%d*)(.*)')
    local own = string.gsub(prefix, '^([^:]*:[^:@]*)@%d+', '%1')
    return app and sub(app .. rest, 1, #own) == own and (tonumber(db) or 0)
  end

  -- class returns the bytes of a glob's item, whether it stands for all others, and where the next begins.
  local function class(glob, at)
    local set, byte = {}, string.byte
    if sub(glob, at, at) == '?' then return set, true, at + 1 end
    if sub(glob, at, at) ~= '[' then
      if sub(glob, at, at) == '\\' and at < #glob then at = at + 1 end
      set[byte(glob, at)] = true
      return set, false, at + 1
    end
    local negated = sub(glob, at + 1, at + 1) == '^'
    at = at + (negated and 2 or 1)
    while at <= #glob and sub(glob, at, at) ~= ']' do
      if sub(glob, at, at) == '\\' and at < #glob then
        set[byte(glob, at + 1)], at = true, at + 2
      elseif at + 2 <= #glob and sub(glob, at + 1, at + 1) == '-' then
        local from, to = byte(glob, at), byte(glob, at + 2)
        for b = from, to, from <= to and 1 or -1 do set[b] = true end
        at = at + 3
      else
        set[byte(glob, at)], at = true, at + 1
      end
    end
    return set, negated, at + 1
  end
  -- matcher is glob.Match.
  local function matcher(glob)
    local start = string.match(glob, '^[^*?[\\]*')
    local items, at = {}, #start + 1
    while at <= #glob do
      local item = {star = sub(glob, at, at) == '*'}
      if item.star then at = at + 1 else item.set, item.negated, at = class(glob, at) end
      items[#items + 1] = item
    end
    return function(name)
      if sub(name, 1, #start) ~= start then return false end
      local i, n, star, resume = 1, #start + 1
      while n <= #name do
        local item = items[i]
        if item and item.star then
          if i == #items then return true end
          i = i + 1
          star, resume = i, n
        elseif item and (item.set[string.byte(name, n)] or false) ~= item.negated then
          i, n = i + 1, n + 1
        elseif star then
          resume = resume + 1
          i, n = star, resume
        else
          return false
        end
      end
      while items[i] and items[i].star do i = i + 1 end
      return i > #items
    end
  end
  local function covered(glob)
    return glob and granted('+') and sub(string.match(glob, '^[^:]*:[^:]*:(.*)'), 1, #stem) == stem
  end

  -- Each returns nothing for what the server is to answer itself.
  local answers = {}
  function answers.keys(glob, extra)
    return not extra and covered(glob) and list(matcher(glob))
  end
  function answers.scan(cursor, ...)
    local options, given = {...}, {}
    for i = 1, #options, 2 do
      local option, value = lower(options[i]), options[i + 1]
      local valid = option == 'match' or option == 'count' and string.match(value or '', '^[1-9]%d?%d?%d?%d?%d?%d?%d?%d?$') or
          option == 'type' and find(' string list set zset hash stream ', ' ' .. lower(value or '') .. ' ', 1, true)
      if not valid then return end
      given[option] = value
    end
    if tostring(cursor) ~= '0' or not covered(given.match) then return end
    local matches = matcher(given.match)
    return {'0', list(function(name)
      return matches(name) and (not given.type or server('type', name).ok == lower(given.type))
    end)}
  end
  local function refusal(name)
    if not granted(' ' .. name .. ' ') then return {err = "NOPERM the '" .. name .. "' command " .. string.match(grants, '#(.*)')} end
  end
  function answers.dbsize(extra)
    return not extra and (refusal('dbsize') or #list(here))
  end
  function answers.randomkey(extra)
    if extra then return end
    local found = refusal('randomkey') or list(here)
    if found.err then return found end
    if #found == 0 then return server('get', none), true end
    return sub(found[server('time')[2] % #found + 1], #prefix + 1)
  end
  local function flush(name, wanted, mode, extra)
    if extra or mode and lower(mode) ~= 'sync' and lower(mode) ~= 'async' then return {err = 'ERR syntax error'} end
    local found = refusal(name) or list(wanted)
    if found.err then return found end
    local reply = server('unlink', none) -- It fails where no write is allowed, and lets the next pass on a full server.
    if type(reply) ~= 'table' and tally ~= '' then
      reply = server('hincrby', tally, name, #found)
      server('expire', tally, 60)
    end
    if type(reply) == 'table' then return reply end
    for _, key in ipairs(found) do
      reply = server('unlink', key)
      if type(reply) == 'table' then return reply end
    end
    return {ok = 'OK'}
  end
  function answers.flushdb(...) return flush('flushdb', here, ...) end
  function answers.flushall(...) return flush('flushall', database, ...) end
  local function keyspace()
    local counts, lines = {}, ''
    for _, name in ipairs(granted(' dbsize ') and list(database) or {}) do
      local db, ttl = database(name), server('pttl', name)
      local count = counts[db] or {0, 0, 0}
      counts[db] = ttl < 0 and {count[1] + 1, count[2], count[3]} or {count[1] + 1, count[2] + 1, count[3] + ttl}
    end
    for db = 0, 255 do
      local count = counts[db]
      if count then
        local mean = count[2] > 0 and count[3] / count[2] or 0
        lines = lines .. string.format('db%d:keys=%d,expires=%d,avg_ttl=%.0f\r\n', db, count[1], count[2], mean)
      end
    end
    return lines
  end
  function answers.info(...)
    if info == '' then return refusal('info') end
    local wanted, sections = {}, {}
    for _, name in ipairs({...}) do wanted[lower(name)] = true end
    local all = not ... or wanted.default or wanted.all or wanted.everything
    for section, title in string.gmatch(info .. '\r\n', '(# (%a+)\r\n.-)%f[^\n]\r\n') do
      if all or wanted[lower(title)] then sections[#sections + 1] = title == 'Keyspace' and section .. keyspace() or section end
    end
    return table.concat(sections, '\r\n')
  end

  real = function(...)
    local answer = type((...)) == 'string' and answers[lower((...))]
    if not answer then return watch(...) end
    local reply, null = answer(select(2, ...))
    if reply or null then return reply end
    return server(...)
  end
end
