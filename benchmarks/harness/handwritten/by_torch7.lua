-- Torch7's kernels and models, as its own examples write them. Usage: th by_torch7.lua THREADS
-- Each line on stdin is `load NAME BATCH backward|forward`, or `time CALLS BLOCKS`.
require 'nn'
torch.setdefaulttensortype('torch.FloatTensor')
torch.setnumthreads(tonumber(arg[1]))

local function passes(layer, x, backward)
  local dy = layer:forward(x):clone():normal()
  if not backward then return function() layer:forward(x) end end
  return function() layer:forward(x); layer:zeroGradParameters(); layer:backward(x, dy) end
end

local function training(net, x)
  net:get(1).gradInput = nil
  local labels, criterion = torch.LongTensor(x:size(1)):random(10), nn.CrossEntropyCriterion()
  local weights, gradients = net:getParameters()
  local velocity = gradients:clone():zero()
  return function()
    gradients:zero()
    criterion:forward(net:forward(x), labels)
    net:backward(x, criterion:backward(net.output, labels))
    weights:add(-1e-6, velocity:mul(0.9):add(gradients))
  end
end

local function sequence(...)
  local net = nn.Sequential()
  for _, layer in ipairs({...}) do net:add(layer) end
  return net
end

local function normalised(from, to, stride)
  local filter = nn.SpatialConvolution(from, to, 3, 3, stride, stride, 1, 1):noBias()
  return filter, nn.SpatialBatchNormalization(to)
end

local cases = {}

function cases.gemm(size)
  local a, b, y = torch.randn(size, size), torch.randn(size, size), torch.Tensor(size, size)
  return function() y:mm(a, b) end
end

function cases.conv(batch, backward)
  local layer = nn.SpatialConvolution(64, 64, 3, 3, 1, 1, 1, 1):noBias()
  return passes(layer, torch.randn(batch, 64, 28, 28), backward)
end

function cases.batchnorm(batch, backward)
  return passes(nn.SpatialBatchNormalization(64), torch.randn(batch, 64, 28, 28), backward)
end

function cases.fcn5(batch)
  local net = sequence(
    nn.Linear(784, 2048), nn.Sigmoid(), nn.Linear(2048, 4096), nn.Sigmoid(),
    nn.Linear(4096, 1024), nn.Sigmoid(), nn.Linear(1024, 10))
  return training(net, torch.randn(batch, 784))
end

function cases.alexnet(batch)
  local function filter(from, to) return nn.SpatialConvolution(from, to, 5, 5, 1, 1, 2, 2) end
  local net = sequence(
    filter(3, 32), nn.ReLU(true), nn.SpatialMaxPooling(3, 3, 2, 2),
    filter(32, 32), nn.ReLU(true), nn.SpatialMaxPooling(3, 3, 2, 2),
    filter(32, 64), nn.ReLU(true), nn.SpatialAveragePooling(3, 3, 2, 2),
    nn.View(-1, 576), nn.Linear(576, 10))
  return training(net, torch.randn(batch, 3, 32, 32))
end

function cases.resnet(batch)
  local net, from = sequence(normalised(3, 16, 1)):add(nn.ReLU(true)), 16
  for number = 0, 26 do
    local to = 16 * 2 ^ math.floor(number / 9)
    local body = sequence(normalised(from, to, to / from)):add(nn.ReLU(true))
    for _, layer in ipairs({normalised(to, to, 1)}) do body:add(layer) end
    local shortcut = from == to and nn.Identity()
      or sequence(nn.SpatialAveragePooling(2, 2, 2, 2), nn.Padding(2, from))
    net:add(nn.ConcatTable():add(body):add(shortcut)):add(nn.CAddTable(true)):add(nn.ReLU(true))
    from = to
  end
  net:add(nn.SpatialAveragePooling(8, 8)):add(nn.View(-1, 64)):add(nn.Linear(64, 10))
  return training(net, torch.randn(batch, 3, 32, 32))
end

local call, timer = nil, torch.Timer()
for line in io.lines() do
  local words, times = {}, {}
  for word in line:gmatch('%S+') do words[#words + 1] = tonumber(word) or word end
  if words[1] == 'load' then
    call = cases[words[2]](words[3], words[4] == 'backward')
  else
    timer:reset()
    repeat call() until timer:time().real > 0.01 -- As if it had been running all along.
    for block = 1, words[3] do
      timer:reset()
      for _ = 1, words[2] do call() end
      times[block] = timer:time().real
    end
  end
  print(table.concat(times, ' '))
  io.stdout:flush()
end
