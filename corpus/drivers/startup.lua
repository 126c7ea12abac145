-- A game's first moments: settings, a module, classes, a level, and a few frames.
local settings = {}
for key, value in ("width=1170; height=2532; scale=2.5; title=Deep Cave; sound=on"):gmatch("(%w+)=([^;]+)") do
  settings[key] = tonumber(value) or value
end

local function sorted_keys(map)
  local keys = {}
  for key in pairs(map) do keys[#keys + 1] = key end
  table.sort(keys)
  return keys
end
for _, key in ipairs(sorted_keys(settings)) do log(("%-8s %s"):format(key:upper(), settings[key])) end

package.preload.vector = load [[
  local Vector = {}
  Vector.__index = Vector
  function Vector.new(x, y) return setmetatable({x = x, y = y}, Vector) end
  function Vector.__add(a, b) return Vector.new(a.x + b.x, a.y + b.y) end
  function Vector.__tostring(v) return string.format("(%.2f, %.2f)", v.x, v.y) end
  function Vector:length() return math.sqrt(self.x ^ 2 + self.y ^ 2) end
  return Vector
]]
local Vector = require "vector"

local listeners = setmetatable({}, {__index = function(all, name) all[name] = {} return all[name] end})
local function on(name, listener) table.insert(listeners[name], listener) end
local function emit(name, ...)
  for _, listener in ipairs(listeners[name]) do listener(...) end
end

local score = 0
on("hit", function(...) score = score + select("#", ...) * 10 // 3 end)

local tiles = {}
for row = 1, 24 do
  local cells = {}
  for column = 1, 40 do cells[column] = ((row * 7 ~ column << 1) & 7 == 0) and "#" or "." end
  tiles[row] = table.concat(cells)
end
log((tiles[5]:gsub("%.+", function(run) return #run end)) .. " " .. tiles[9]:sub(1, 12):rep(2, "|"))

local actors = {}
for index = 1, 60 do
  local actor = {name = "bat" .. index, at = Vector.new(index % 9, index / 4)}
  actor.think = coroutine.wrap(function()
    while true do
      actor.at = actor.at + Vector.new(math.sin(index), -0.25)
      if actor.at:length() < 4 then emit("hit", actor, index) end
      coroutine.yield()
    end
  end)
  actors[index] = actor
end
local frame = 0
repeat
  frame = frame + 1
  for _, actor in ipairs(actors) do actor.think() end
until frame >= 8
table.sort(actors, function(a, b) return a.at:length() > b.at:length() end)
log(actors[1].name .. " " .. tostring(actors[1].at) .. " " .. math.floor(math.max(score, 1) * settings.scale))

local loaded, problem = pcall(function() return settings.saved_game.level end)
log(tostring(loaded) .. " " .. problem)
collectgarbage()
