-- ARGV: version, the id of an entry to reject, and '1' to be given an expired one.
-- A hit is a string. A miss is a list: the holder of the lease, and what has expired.
local ok = usable(ARGV[1], ARGV[2])
if ok and freshEnd > now then return found() end
return {holder() or '', ok and ARGV[3] == '1' and found() or ''}
