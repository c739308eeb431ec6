#!lua flags=no-writes,allow-stale
-- Asks whether this user may run commands, and runs none of them.
--
-- KEYS   unused; a proxy may insist on one
-- ARGV   each a command with its arguments, as a JSON array
-- Reply  for each, 1 if it is allowed, else 0. A command that was renamed away is not allowed.
local verdicts = {}
for index, command in ipairs(ARGV) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(cjson.decode(command)))
  verdicts[index] = (known and allowed) and 1 or 0
end
return verdicts
