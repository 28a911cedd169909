"""Small random cases of each kernel."""

from hypothesis import strategies as st

from dlbench.specs.kernels.gemm import Gemm

sizes = st.integers(1, 9)

SPECS = {
    "gemm": st.builds(
        Gemm, st.tuples(sizes, sizes, sizes), st.sampled_from(["none", "a", "b", "ab"])
    ),
}
