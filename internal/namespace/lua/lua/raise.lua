-- The server's error handler sets the line at which an error was raised, which
-- would be this one. The error takes the caller's line in its place.
if type(reply) == 'table' and reply.err then
  local line = tonumber(string.match(select(2, pcall(error, '', 3)), ':(%d+):') or '')
  error(setmetatable(reply, {__newindex = function(t, field, value)
    rawset(t, field, field == 'line' and line or value)
  end}))
end
