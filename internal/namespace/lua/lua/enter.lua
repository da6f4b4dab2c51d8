-- Takes the gateway's arguments off the end of ARGV, and makes KEYS bare. See
-- Terms for what those arguments are.
local n, keys, sub = #ARGV, KEYS, string.sub
prefix, ARGV[n] = ARGV[n], nil
if #prefix == 1 then
  local function pop()
    n = n - 1
    local arg = ARGV[n]
    ARGV[n] = nil
    return arg
  end
  if prefix == '@' then keys[#keys] = nil end
  if prefix == '@' or prefix == '%' then
    pin = {stem = pop()}
    pin.channels = pop()
    prefix = pop()
  end
  local mode = #prefix == 1 and prefix
  if mode then
    prefix = pop()
    denied = pop()
  end
  if mode and mode ~= '1' then
    local contexts = pop()
    local owner = pop()
    local shared, prefixes = {}, pop() + 0
    for i = 1, pop() + 0 do shared[i] = pop() end
    local marks, lead, ending = denied, string.match(denied, ' key:([^ ]*){tenant}([^ ]*)')
    if not lead then lead, ending = '__LEAD__', '__END__' end
    -- allows applies the rules to a name, as tenant.Rules does, and returns what is
    -- to follow the prefix. The role is k for a key, s for the start of a key, and c, or p
    -- for the start of a pattern, where contexts do not apply; the short path gives none.
    allows = function(name, role)
      if not role and mode == '3' then return end
      for i = 1, #shared do
        local free = shared[i]
        if sub(name, 1, #free) == free and (i <= prefixes or #name == #free and (role or 'k') == 'k') then return name end
      end
      local own = name
      if owner ~= '*' then
        -- This is keyspace.Spelling.Cut.
        local at, last = string.find(name, ending, #lead + 1, true)
        local tenant = at and at - #lead - 1 <= __TENANT_LENGTH__ and sub(name, 1, #lead) == lead and
            string.match(sub(name, #lead + 1, at - 1), '__TENANT_PATTERN__')
        for taken in string.gmatch(marks, ' not:([^ ]+)') do
          if tenant and sub(taken, 1, last) == sub(name, 1, math.min(last, #taken)) then tenant = nil end
        end
        if not tenant and string.find(marks, ' unmatched ', 1, true) then
          -- This is Spelling.MayBegin.
          if (role == 's' or role == 'p') and sub(name, 1, #lead) == sub(lead, 1, #name) and not at and
              not string.find(sub(name, #lead + 1, -#ending), ':', 1, true) then
            return nil, 'this pattern could match the names of several tenants'
          end
          return name
        elseif not tenant then
          return nil, '__TENANT_RULE__' .. lead .. '<tenant>' .. ending .. ' or a shared prefix'
        end
        if owner == '' and string.find(marks, ' t:' .. tenant .. ' disabled ', 1, true) then
          return nil, 'the tenant ' .. tenant .. ' is disabled'
        end
        if owner == '' and string.find(marks, ' t:* disabled ', 1, true) then
          return nil, "many tenants are suspended, so a script must declare one of its tenant's keys"
        end
        if owner == '' and (string.find(denied, ' t:* ', 1, true) or string.find(denied, ' t:' .. tenant .. ' ', 1, true)) then
          return nil, "this tenant's keys are on another server: declare one of them, and no shared key"
        end
        if owner ~= '' and owner ~= tenant then return nil, 'one script may touch only one tenant' end
        owner, own = tenant, sub(name, last + 1)
      end
      local context, colon = string.match(own, '^([^:]*)(:?)')
      return (contexts == '' or role == 'c' or role == 'p' or
          (role ~= 's' or colon ~= '') and string.find(contexts, ':' .. context .. ':', 1, true)) and name,
          "a key's first segment must be one of this app's contexts"
    end
  end
  if pin and pin.stem ~= '' then
    local rules, stem = allows, pin.stem
    allows = function(name, role)
      local ok, why = name
      if rules then ok, why = rules(name, role) end
      if ok and sub(name, 1, #stem) ~= stem then return nil, "the shared keys are on another server than this tenant's" end
      return ok and sub(name, #stem + 1), why
    end
    for i = 1, #keys do keys[i] = prefix .. stem .. sub(keys[i], #prefix + 1) end
  end
end
local from = #prefix + 1
for i = 1, #keys do keys[i] = sub(keys[i], from) end
