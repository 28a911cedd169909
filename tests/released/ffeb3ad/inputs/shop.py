def total(count):
    return sum(range(count))
