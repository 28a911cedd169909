"""A user's file under the name of a built-in benchmark."""


def benchmark(case):
    return lambda: case.size
