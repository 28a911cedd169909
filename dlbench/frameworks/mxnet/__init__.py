import os
from typing import Dict, List

from dlbench.frameworks.catalogue import Framework, ModelConventions, PythonVersion, Recipe
from dlbench.frameworks.collective import Helper, Membership
from dlbench.specs.settings import WorkerSetup


def _requirements(version: str, python: PythonVersion) -> List[str]:
    # MXNet uses aliases that NumPy 1.24 removed; Python 3.12 has no NumPy that old.
    if python >= (3, 12):
        numpy = "numpy==1.26.4"
    else:
        numpy = "numpy==1.23.5" if python >= (3, 8) else "numpy<1.24"
    return ["mxnet==" + version, numpy]


def _variables(setup: WorkerSetup) -> Dict[str, str]:
    variables = {
        "MXNET_MKLDNN_ENABLED": str(int(setup.vendor_kernels)),
        "MXNET_USE_MKLDNN_RNN": str(int(setup.vendor_kernels)),
        "MXNET_STORAGE_FALLBACK_LOG_VERBOSE": "0",
        # Its fused inference operators keep the weights of their first call as constants.
        "MXNET_SUBGRAPH_BACKEND": "NONE",
        "MXNET_SUBGRAPH_VERBOSE": "0",
    }
    if setup.gpu is not None:
        variables["MXNET_CUDNN_AUTOTUNE_DEFAULT"] = "2"
    elif not setup.shared:  # Ranks need the threaded engine, to exchange while they compute.
        # Each call is waited for, so the threaded engine only adds a hand-over between threads.
        variables["MXNET_ENGINE_TYPE"] = os.environ.get("MXNET_ENGINE_TYPE", "NaiveEngine")
    return variables


def store_variables(membership: Membership, role: str) -> Dict[str, str]:
    return {
        "DMLC_ROLE": role,
        "DMLC_PS_ROOT_URI": membership.addresses[0],
        "DMLC_PS_ROOT_PORT": str(membership.ports[0]),
        "DMLC_NODE_HOST": membership.addresses[membership.rank],
        "DMLC_NUM_WORKER": str(membership.size),
        "DMLC_NUM_SERVER": str(len(set(membership.addresses))),
    }


def _helpers(members: List[Membership]) -> List[Helper]:
    firsts = [
        member
        for member in members
        if member.addresses.index(member.addresses[member.rank]) == member.rank
    ]
    roles = [("scheduler", members[0]), *(("server", place) for place in firsts)]
    return [Helper(role, place.rank, store_variables(place, role)) for role, place in roles]


FRAMEWORK = Framework(
    module="mxnet",
    recipe=Recipe("1.9.1", [(3, 11), (3, 10), (3, 9), (3, 8), (3, 12)], _requirements),
    resident_bytes=250 << 20,
    variables=_variables,
    position=3,
    usual=True,
    distributes=True,
    helpers=_helpers,
    habits=ModelConventions("nchw", lambda network, task, setup: "graph", fused_bias=True),
)
