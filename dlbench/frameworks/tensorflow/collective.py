"""MultiWorkerMirroredStrategy, with one replica in each process."""

import json
import os
import socket
from typing import Callable, List

import tensorflow as tf

from dlbench.frameworks.backend import Backend, Collective, Tensor
from dlbench.frameworks.collective import FOREVER_S, Membership

_PACK_BYTES = 25 << 20  # NCCL's gradients go in packs. In one, none could overlap the computation.


class TensorflowCollective(Collective):
    def __init__(self, backend: Backend, membership: Membership, reserved: socket.socket) -> None:
        from tensorflow.python.distribute import collective_all_reduce_strategy as internals
        from tensorflow.python.eager import context

        super().__init__(backend, membership, reserved)
        peers = [f"{host}:{port}" for host, port in zip(membership.addresses, membership.ports)]
        task = {"type": "worker", "index": membership.rank}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": peers}, "task": task})
        # Both watchdogs would take a rank that is stopped between its turns for a dead one.
        internals.CollectiveAllReduceExtended._enable_check_health = False
        context.context().configure_coordination_service(
            "standalone", "/job:worker/replica:0/task:0", heartbeat_timeout_in_ms=1000 * FOREVER_S
        )
        name = "RING" if backend.setup.gpu is None else "NCCL"
        experimental = tf.distribute.experimental
        options = experimental.CommunicationOptions(
            _PACK_BYTES * (name == "NCCL"), None, experimental.CommunicationImplementation[name]
        )
        reserved.close()
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
        self.route = f"MultiWorkerMirroredStrategy on {'a gRPC ring' if name == 'RING' else name}"

    def reduce(self, how: str, tensors: List[Tensor]) -> List[Tensor]:
        """Reduces tensors over the ranks, within a tf.function."""

        def in_replica(replica_tensors: List[Tensor]) -> Tensor:
            placed = [
                tf.identity(tensor) for tensor in replica_tensors
            ]  # Gives each the replica's device.
            return tf.distribute.get_replica_context().all_reduce(how, placed)

        return list(self._strategy.run(in_replica, (tensors,)))

    def summing(self, values: List[Tensor]) -> Callable[[], Tensor]:
        function = tf.function(lambda tensor: self.reduce("SUM", [tensor])[0], autograph=False)
        concrete = function.get_concrete_function(values[0])
        return lambda: concrete(values[0])


COLLECTIVE = TensorflowCollective
