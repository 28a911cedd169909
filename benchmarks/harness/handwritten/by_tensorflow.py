import os

import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["OMP_NUM_THREADS"]))
tf.config.threading.set_inter_op_parallelism_threads(1)


def modes(name, function, *tensors, xla=False):
    routes = {name + ", eager": lambda: function(*tensors)}
    for mode in ["graph", "XLA"] if xla else ["graph"]:
        traced = tf.function(lambda *args: function(*args), jit_compile=mode == "XLA")
        concrete = traced.get_concrete_function(*tensors)
        routes[f"{name}, {mode}"] = lambda concrete=concrete: concrete(*tensors)
    return routes


def gemm(backward, shape, transpose):
    m, n, k = shape
    a, b = tf.random.normal((m, k)), tf.random.normal((k, n))
    return modes("raw MatMul", lambda a, b: tf.raw_ops.MatMul(a=a, b=b), a, b, xla=True)
