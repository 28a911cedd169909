from dlbench.plugin import Route


def gemm(spec, job, setup):
    assert isinstance(spec.shape, tuple)
    assert (job.dtype, job.storage, setup.threads) == ("float32", "float32", 1)
    return Route("@", lambda a, b: (a.T if spec.transpose_a else a) @ b)
