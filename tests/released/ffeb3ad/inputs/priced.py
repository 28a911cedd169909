import shop


def benchmark(case):
    return lambda: shop.total(500)
