-- The commands that hold names in options, or that are not about keys. Each walk
-- takes the same steps as its twin in package rewrite. Positions count from 1.
local function database(db)
  local app, tenant = string.match(prefix, '^([^:]*:[^:@]*)@?%d*(.*)')
  return app .. (db == '0' and '' or '@' .. db) .. tenant
end
-- target reads a database number, and leaves what the backend must see.
local function target(i)
  local db = text(i)
  if db == '0' or string.match(db, '^[1-9]%d?%d?$') and db + 0 < (string.match(denied or '', ' dbs:(%d+) ') or 16) + 0 then
    args[i] = '0'
    return database(db)
  end
  if string.match(db, '^[1-9]%d*$') and db + 0 < 2 ^ 31 then args[i] = '-1' end
end
-- option reports whether an argument is one of words, with some values after it.
-- The server compares only up to a NUL.
local function option(i, values, words)
  local word = i + values <= n and string.match(string.lower(string.match(text(i), '^%Z*')), '^[a-z#]+$')
  return word and string.find(' ' .. words .. ' ', ' ' .. word .. ' ', 1, true)
end
local function pattern(i)
  local start = string.match(text(i), '^[^*?[\\]*')
  mark(i, start == text(i) and 'c' or 'p', start)
end
local function add(word)
  n = n + 1
  args[n] = word
end
local i = 3
if syntax == 'c' then
  within = pin and pin.channels or database('0')
  runs('c')
elseif syntax == 'q' then
  within = pin and pin.channels or database('0')
  if n == 2 then add('*') end
  pattern(3)
  rest(4)
elseif n < 2 then -- The server refuses it, unless it names nothing.
elseif syntax == 'o' then
  pattern(2)
elseif syntax == 'd' then
  local chosen = n == 2 and target(2)
  if chosen and run == real and not refusal then prefix = chosen end
elseif syntax == 's' then
  mark(2, 'k')
  while i <= n do
    if option(i, 0, 'asc desc alpha') then
      i = i + 1
    elseif option(i, 2, 'limit') then
      i = i + 3
    elseif option(i, 1, 'store') then
      mark(i + 1, 'k')
      i = i + 2
    elseif option(i, 1, 'by get') then
      local stem = string.match(text(i + 1), '^([^*%z]*)%*')
      if not option(i + 1, 0, '#') then mark(i + 1, stem and 's', stem) end
      i = i + 2
    else
      rest(i)
      break
    end
  end
elseif syntax == 'g' or syntax == 'h' then
  mark(2, 'k')
  i = syntax == 'g' and 7 or 6
  while i <= n do
    if option(i, 0, 'withdist withhash withcoord any asc desc') then
      i = i + 1
    elseif option(i, 1, 'count') then
      i = i + 2
    elseif option(i, 1, 'store storedist') then
      mark(i + 1, 'k')
      i = i + 2
    else
      rest(i)
      break
    end
  end
elseif syntax == 'x' then
  i = 2
  while i <= n do
    if option(i, 1, 'block count claim maxcount maxsize') then
      i = i + 2
    elseif option(i, 2, 'group') then
      i = i + 3
    elseif option(i, 0, 'noack') then
      i = i + 1
    elseif not option(i, 1, 'streams') then
      rest(i)
      break
    elseif (n - i) % 2 == 1 then
      rest(i + 1)
      break
    else
      for j = i + 1, i + (n - i) / 2 do mark(j, 'k') end
      break
    end
  end
elseif syntax == 'y' and n > 2 then
  local into
  i = 4
  while i <= n do
    if option(i, 0, 'replace') then
      i = i + 1
    elseif option(i, 1, 'db') then
      into = target(i + 1)
      i = i + 2
    else
      rest(i)
      break
    end
  end
  mark(2, 'k')
  mark(3, 'k', nil, into)
elseif syntax == 'm' and n == 3 then
  local into = target(3)
  if into and into ~= prefix then
    args[1], args[3], shape = 'renamenx', args[2], 'm'
    mark(3, 'k', nil, into)
  end
  mark(2, 'k')
elseif syntax == 'a' then
  -- The server would misread a cursor of the gateway's index: see keyscan.IndexCursor.
  local cursor, matched = tonumber(args[2]) or 0
  if cursor >= 2 ^ 36 and cursor < 2 ^ 52 + 2 ^ 36 and cursor % 2 ^ 16 == 0 then args[2] = '0' end
  while i <= n do
    if option(i, 1, 'match') then
      pattern(i + 1)
      matched = true
    elseif not option(i, 1, 'count type') then
      rest(i)
      break
    end
    i = i + 2
  end
  if i > n then
    if not matched then
      add('match')
      add('*')
      pattern(n)
    end
    add('count')
    add(__SCAN_STEP__)
  end
elseif syntax == 'y' or syntax == 'm' then
  rest(2)
end
