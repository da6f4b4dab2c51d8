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
