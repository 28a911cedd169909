import shop


def test_total(benchmark):
    assert benchmark(shop.total, 500) == 124750


def test_rounds(benchmark):
    benchmark.pedantic(shop.total, args=(50,), rounds=2, iterations=3)
