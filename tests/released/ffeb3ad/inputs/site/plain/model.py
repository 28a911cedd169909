import numpy as np

from dlbench.plugin import Model, Unsupported


class PlainModel(Model):
    route = "@ and tanh"

    def __init__(self, backend, network, task, weights):
        super().__init__(backend, network, task, weights)
        if task.training or network.has("conv", "embedding"):
            raise Unsupported("dense inference only")
        self._weights = {
            key: backend.place(weights[key], task.storage) for key in network.tensors()
        }

    def restart(self, weights, lr):
        raise Unsupported("no training")

    step = restart

    def read(self, key):
        return self._weights[key]

    def parameters(self):
        return sum(array.size for array in self._weights.values())

    def place(self, x, y):
        return self.backend.place(x, self.task.storage), y

    def predict(self, x):
        for layer in self.network.layers:
            assert x.shape == (self.task.batch_size, *layer.input_shape)
            if layer.kind == "dense":
                x = x @ self.read(layer.key("weight")).T + self.read(layer.key("bias"))
            else:
                x = np.tanh(x) if layer.kind == "tanh" else x.reshape(-1, *layer.output_shape)
        return x

    def execution(self):
        return "eager"


MODEL = PlainModel
