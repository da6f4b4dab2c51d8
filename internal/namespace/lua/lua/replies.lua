-- Makes the names in a reply bare, as rewrite.Plan does.
local function bare(name) return (pin and pin.stem or '') .. string.sub(name, #within + 1) end
local function strip(list, last, step)
  for i = 1, last, step do list[i] = bare(list[i]) end
end
if reply.err then
  if shape == 'm' and reply.err == 'ERR no such key' then return 0 end
  local head, tail = string.match(reply.err, "^(.-such key ')(.*)")
  if not head then head, tail = string.match(reply.err, "^(.-key name ')(.*)") end
  if head and string.sub(tail, 1, #within) == within then reply.err = head .. bare(tail) end
elseif shape == 'f' then
  strip(reply, 1, 1)
elseif shape == 'l' then
  strip(reply, #reply, 1)
elseif shape == 'p' then
  strip(reply, #reply, 2)
elseif shape == 'a' then
  strip(reply[2], #reply[2], 1)
elseif shape == 'x' and reply.map then
  local map = {}
  for stream, entries in pairs(reply.map) do map[bare(stream)] = entries end
  reply.map = map
elseif shape == 'x' then
  for i = 1, #reply do strip(reply[i], 1, 1) end
end
