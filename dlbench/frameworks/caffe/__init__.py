from dlbench.frameworks.catalogue import Framework, Recipe

# Caffe's package asks for a scikit-image that no longer solves, so its needs are listed here.
_NEEDS = [
    *("libopencv=4.3", "boost=1.72", "gflags=2.2", "glog=0.4", "hdf5=1.10.6", "openblas"),
    *("libblas=*=*openblas", "libprotobuf=3.12", "protobuf=3.12", "lmdb", "leveldb", "snappy=1.1"),
    *("numpy=1.23", "scipy", "scikit-image", "six"),
]

FRAMEWORK = Framework(
    module="caffe",
    recipe=Recipe(
        version="1.0",
        pythons=[(3, 8)],
        requirements=lambda version, python: [],
        conda=_NEEDS,
        conda_build="caffe={}=py38h651ffd7_210",
    ),
    resident_bytes=200 << 20,
    variables=lambda setup: {"GLOG_minloglevel": "2"},
    position=6,
    gpu=False,
)
