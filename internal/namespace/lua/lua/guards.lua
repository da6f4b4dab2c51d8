-- Stand-ins for the globals through which a script could change what later
-- scripts see. Each paragraph is used only if the script mentions its name.

-- The settings of cjson are shared. A script that asks for one gets its own copy.
cjson = setmetatable({encode = _G.cjson.encode, decode = _G.cjson.decode, null = _G.cjson.null}, {
  __index = function(t, field)
    for name, value in pairs(_G.cjson.new()) do t[name] = value end
    return rawget(setmetatable(t, nil), field)
  end
})

-- All strings share one metatable, which some servers leave writable.
getmetatable = function(value)
  return type(value) == 'table' and _G.getmetatable(value) or nil
end

-- The collector can be run, but not stopped or tuned.
collectgarbage = function(option, ...)
  if option == nil or option == 'collect' or option == 'count' or option == 'step' then
    return _G.collectgarbage(option, ...)
  end
  return 0
end

-- The seed is shared. A script that sets one gets its own generator, which gives the
-- numbers that the server's would: that of drand48, with its state in halves of 24 bits.
math = (function(shared)
  local own, high, low = {}
  for name, value in pairs(shared) do own[name] = value end
  function own.randomseed(seed)
    if not tonumber(seed) then error("bad argument #1 to 'randomseed' (number expected)", 2) end
    seed = shared.modf(seed) % 2 ^ 32
    high, low = shared.floor(seed / 256), seed % 256 * 65536 + 0x330E
  end
  function own.random(...)
    local unseeded, first, last = shared.random(...), ...
    if not high then return unseeded end
    local sum = low * 0xECE66D + 11
    high, low = (high * 0xECE66D + low * 0x5DE + shared.floor(sum / 2 ^ 24)) % 2 ^ 24, sum % 2 ^ 24
    local fraction = (high * 128 + shared.floor(low / 2 ^ 17)) % 0x7FFFFFFF / 0x7FFFFFFF
    if not first then return fraction end
    first, last = last and shared.modf(first) or 1, shared.modf(last or first)
    return shared.floor(fraction * (last - first + 1)) + first
  end
  return own
end)(_G.math)
