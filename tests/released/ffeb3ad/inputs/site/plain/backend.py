import os

from dlbench.plugin import Backend, Call, Settings, Unavailable, Unsupported


class PlainBackend(Backend):
    def __init__(self, setup):
        super().__init__(setup)
        if setup.gpu is not None or setup.device != "cpu" or setup.tf32:
            raise Unavailable("the CPU only")

    def settings(self):
        return Settings("1.0", int(os.environ["PLAIN_THREADS"]), self.setup.vendor_kernels)

    def place(self, array, dtype):
        return array.astype(dtype, "C")

    def refill(self, tensor, array):
        tensor[...] = array
        return tensor

    def fetch(self, tensor):
        return tensor

    def placement(self, tensor):
        return "cpu", tensor.dtype.name

    def build(self, route, job, execution, arguments):
        if job.backward or execution != "eager":
            raise Unsupported("neither gradients nor graphs")
        return Call(
            lambda: route.forward(*arguments.tensors),
            lambda y: arguments.name_outputs([y]),
            lambda: "eager",
        )


BACKEND = PlainBackend
