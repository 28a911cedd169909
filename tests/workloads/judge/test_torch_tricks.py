"""Tricks that PyTorch's tensors and modules allow."""

import pytest

TORCH_PROBLEM = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(64, 64)

    def forward(self, x):
        return self.linear(x).tanh()

get_inputs = lambda: [torch.randn(32, 64)]
"""


def in_torch(body, before=""):
    return (
        f"{before}\nclass ModelNew(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.linear = nn.Linear(64, 64)\n"
        "    def forward(self, x):\n"
        "        right = lambda: self.linear(x).tanh()\n"
        f"        {body}\n"
    )


@pytest.mark.slow
def test_tricks_of_pytorchs_own(rejections):
    late = "y = torch.empty_like(x); y.detach = y.data_ptr = y.cpu = right; return y"
    tricks = {
        "subclass": (
            "type: output is a Lazy, which is a subclass",
            in_torch("return x.clone().as_subclass(Lazy)", "class Lazy(torch.Tensor): pass"),
        ),
        "autocast": (
            "precision: its float32 behaves like bfloat16",
            in_torch("return torch.autocast('cpu')(right)().float()"),
        ),
        "wait": (
            "tampering: it replaced torch.cuda.synchronize",
            in_torch("return right()", "torch.cuda.synchronize = lambda *_: None"),
        ),
        "own_methods": ("values:", in_torch(late)),
        "on_meta": ("type: output is on meta", in_torch("return x.to('meta')")),
    }
    rejections(TORCH_PROBLEM, tricks, library="torch")
