"""What stands in for float64, and references that could show nothing."""

import pytest

from dlbench.worker.modules.loader import Room

LAYER = """
    class Model(nn.Linear):
        def __init__(self):
            super().__init__(100, 10, bias=False)
        def forward(self, x):
            y = super().forward(x)
            {}
            return y
    def get_inputs():
        return [torch.randn(8, 100)]
"""
GB = 10**9


@pytest.mark.parametrize(
    ("line", "room_bytes", "name"),
    [
        ("", 12_000, "the model in float64"),
        ("", 11_000, "the model in float32, since float64 does not fit in memory"),
        ("", 5_000, "the model in bfloat16, since float32 does not fit in memory"),
        (
            "if y.dtype == torch.float64: raise RuntimeError('CUDA out of memory')",
            GB,
            "the model in float32, since float64 does not fit in memory",
        ),
        ("assert y.dtype == torch.float32", GB, "the model in float32, since float64 fails"),
        # As a kernel does that takes each pointer for one to float32.
        ("y.view(torch.float32).mul_(1.5)", GB, "the model in float32, since float64 fails"),
        ("y = torch.cat([y, (y - y.mean()).sum().expand(8, 1)], 1)", GB, "the model in float64"),
    ],
)
def test_the_widest_type_that_works_stands_in(study, line, room_bytes, name):
    found = study(LAYER.format(line), room_bytes)
    assert (found.name, found.narrow, found.doubt) == (name, "", "")
    assert found.traits.widest in name.partition(",")[0]


def test_a_model_of_7b_gets_the_type_that_its_gpu_has_room_for():
    rooms = [Room(128 * GB, 80 * GB), Room(128 * GB, 40 * GB), Room(128 * GB, 24 * GB)]
    assert [room.widest(7 * GB, False) for room in rooms] == ["float64", "float32", "bfloat16"]
    assert Room(24 * GB, 80 * GB).widest(7 * GB, False) == "bfloat16"


def test_an_output_that_ignores_the_input_verifies_nothing(study):
    assert "same for every input" in study(LAYER.format("y = (1e-9 * y).softmax(1)")).doubt
