-- general runs any command through run, which is the server's redis.pcall or
-- its acl_check_cmd. It does for a script what package rewrite does for a client.
local function general(run, ...)
  local args, n = {...}, select('#', ...)
  if n == 0 then return run() end
  -- Anything but a string or a number could bring a metamethod to the joins
  -- below. The server has the error for it.
  for i = 1, n do
    local kind = type(args[i])
    if kind ~= 'string' and kind ~= 'number' then return run('echo', false) end
  end
  -- Lua would round a long number. The server's own spelling is the right one.
  local function text(i)
    return type(args[i]) == 'number' and real('echo', args[i]) or args[i]
  end
  local name, row = ''
  for i = 1, 2 do
    local word = string.match(string.lower(text(i)), '^[0-9a-z_-]+$')
    name = word and name .. word
    local rows = __ROWS__
    local at = name and string.find(rows, ' ' .. name .. ' ', 1, true)
    if not at and i == 1 then return run('?') end
    if not at then -- Valkey's error quotes the subcommand, which is not passed on.
      local reply = run(args[1], '?')
      local word = string.sub(string.match(text(2), '^%Z*'), 1, 128)
      reply.err = string.gsub(reply.err, "'%?'", function() return "'" .. string.gsub(word, '[\r\n]', ' ') .. "'" end)
      return reply
    end
    row = string.match(rows, '=([^;]*)', at)
    if row ~= '+' or n == 1 then break end
    name = name .. '|'
  end
  local syntax, shape = string.sub(row, 1, 1), string.sub(row, 2, 2)
  if syntax == 'n' then return run('multi') end
  local refusal = syntax == '-' and "the '" .. name .. "' command cannot be confined to a namespace from a script" or
      denied and string.find(denied, ' ' .. name .. ' ', 1, true) and
      (string.find(denied, ' user:ro ', 1, true) and 'this read-only user' or 'this app') .. " has no permissions to run the '" .. name .. "' command"

  -- When the namespace is full, denied also marks with ! what may add data, and with
  -- + the writes after which that is allowed again.
  if denied and not refusal then
    if string.find(denied, ' ' .. name .. '! ', 1, true) then
      return {err = "OOM command not allowed when used memory > 'maxmemory'."}
    elseif run == real and string.find(denied, ' ' .. name .. '+ ', 1, true) then
      denied = string.match(denied, '^[^#]*')
    end
  end

  local within = prefix
  -- mark gives an argument the prefix. With no role it is a stray, which follows
  -- a point where the command stopped making sense.
  local function mark(i, role, start, other)
    local arg = text(i)
    if role and allows then
      local ok, why = allows(start or arg, role)
      refusal = refusal or not ok and why
    end
    if pin and string.sub(arg, 1, #pin.stem) == pin.stem then arg = string.sub(arg, #pin.stem + 1) end
    args[i] = (other or within) .. arg
  end
  local function rest(from)
    for i = from, n do mark(i) end
  end
  local function runs(role)
    for counted, first, last, step in string.gmatch(row, ' (#?)(%d+),(-?%d+),(%d+)') do
      first, last, step = first + 0, last + 0, step + 0
      if counted == '#' then
        local count = first <= n and tonumber(string.match(text(first), '^[1-9]%d*$') or '')
        first = first + 1
        if not count or count * step > n - first + 1 then return rest(first) end
        last = first + (count - 1) * step
      elseif last < 0 then
        last = last + n + 1
      end
      for i = first, math.min(last, n), step do mark(i, role) end
    end
  end
  if syntax == 'k' then runs('k') end
  __OPTIONS__
  if refusal then return {err = 'NOPERM ' .. refusal} end

  if name == 'del' and n > 1 then args[1] = 'unlink' end -- It frees a huge value on another thread.

  -- unpack alone stops at 8,000 values, which a script's own call may pass.
  local function spread(i)
    if n - i < 7900 then return unpack(args, i, n) end
    return args[i], spread(i + 1)
  end
  local reply = run(spread(1))
  if type(reply) == 'table' then __REPLIES__ end
  return reply
end
