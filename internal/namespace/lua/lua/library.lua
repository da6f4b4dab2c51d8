-- The start of a function library. While a library loads there are no globals
-- but redis, so this reaches string functions through a string.
local register, real, prefix, denied, allows, pin, ready = redis.register_function
__GENERAL__
local function named(name)
  return name and name ~= '' and __TAG__ .. ('').sub(name, 1) or name and ''
end
local function entered(callback)
  return callback and ('').dump(callback) and function(KEYS, ARGV)
    if not ready then
      local api = _G.redis
      real = api.pcall
      __STAND_INS__
      ready = true
    end
    denied, allows, pin = nil
    __ENTER__
    return callback(KEYS, ARGV)
  end
end
redis = {
  log = redis.log, REDIS_VERSION = redis.REDIS_VERSION, REDIS_VERSION_NUM = redis.REDIS_VERSION_NUM,
  LOG_DEBUG = redis.LOG_DEBUG, LOG_VERBOSE = redis.LOG_VERBOSE, LOG_NOTICE = redis.LOG_NOTICE, LOG_WARNING = redis.LOG_WARNING,
  -- The server reads a table's fields in any letter case, so it gets a new table.
  register_function = function(first, callback)
    if callback ~= nil then return register(named(first), entered(callback)) end
    return register({
      function_name = named(first.function_name), callback = entered(first.callback),
      flags = first.flags, description = first.description
    })
  end
}
