-- Takes the gateway's arguments off the end of ARGV, and makes KEYS bare. See
-- Terms for what those arguments are.
local n = #ARGV
prefix, ARGV[n] = ARGV[n], nil
if #prefix == 1 then
  local mode = prefix
  local function pop()
    n = n - 1
    local arg = ARGV[n]
    ARGV[n] = nil
    return arg
  end
  prefix = pop()
  denied = pop()
  if mode ~= '1' then
    local contexts = pop()
    local owner = pop()
    local shared, prefixes = {}, pop() + 0
    for i = 1, pop() + 0 do shared[i] = pop() end
    -- allows applies the rules to a name, as tenant.Rules does. The role is k for
    -- a key, s for the start of a key, and c where contexts do not apply; the
    -- short path gives none.
    allows = function(name, role)
      if not role and mode == '3' then return end
      for i = 1, #shared do
        local free = shared[i]
        if string.sub(name, 1, #free) == free and (i <= prefixes or #name == #free and (role or 'k') == 'k') then return true end
      end
      if owner ~= '*' then
        local tenant, rest = string.match(name, '^t:([0-9A-Za-z_.-]+):()')
        if not tenant or #tenant > 128 then
          return nil, 'this app has tenants, so every key, channel and pattern must start with t:<tenant>: or a shared prefix'
        end
        if owner ~= '' and owner ~= tenant then return nil, 'one script may touch only one tenant' end
        owner, name = tenant, string.sub(name, rest)
      end
      local context, colon = string.match(name, '^([^:]*)(:?)')
      return contexts == '' or role == 'c' or
          (role ~= 's' or colon ~= '') and string.find(contexts, ':' .. context .. ':', 1, true),
          "a key's first segment must be one of this app's contexts"
    end
  end
end
local keys, sub, from = KEYS, string.sub, #prefix + 1
for i = 1, #keys do keys[i] = sub(keys[i], from) end
