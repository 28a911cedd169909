"""An all-reduce on torch.distributed. A forked second rank answers for as long as it is asked."""

import os
import tempfile

import torch
import torch.distributed as dist


def allreduce(backward, elements, second_cpu):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        if rank := int(not os.fork()):
            os.sched_setaffinity(0, [second_cpu])
        tensor = torch.zeros(elements)
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
        try:
            while rank:
                dist.all_reduce(tensor)
        finally:
            if rank:
                os._exit(0)
        dist.all_reduce(tensor)
    return {"all_reduce": lambda: dist.all_reduce(tensor)}
