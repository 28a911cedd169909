"""Puts single cases through one framework's real worker."""

import contextlib

import pytest

from dlbench.engine.health import check_health
from dlbench.engine.kernel_team import KernelWorkload
from dlbench.engine.model_team import ModelWorkload
from dlbench.engine.team import Failure
from dlbench.specs.settings import Setup
from tests.frameworks.support import lacks, lacks_model
from tests.running import contestant


class Bench:
    def __init__(self, name, pool):
        self.name, self._contestant, self._pool = name, contestant(name), pool

    def verify(self, kernel, spec, job, setup=None):
        """The worker's read-back, after both trials; None where the framework lacks the case."""
        workload = KernelWorkload(kernel, spec, job, setup or Setup())
        return self._attempt(workload, lacks(self.name, kernel, spec, job, workload.setup))

    def verify_model(self, network, task, setup=None):
        workload = ModelWorkload(network, task, setup or Setup())
        return self._attempt(workload, lacks_model(self.name, network, task, workload.setup))

    @contextlib.contextmanager
    def team(self, workload):
        seats = workload.seats(self._contestant, 0)
        self._pool.seat_all(seats, [], 0)
        with contextlib.closing(workload.team(self._pool, seats, seed=0)) as team:
            team.prepare(200)
            yield team

    def _attempt(self, workload, lacking):
        if lacking:
            with pytest.raises(Failure) as caught:
                self._run(workload)
            assert caught.value.status == "unsupported", caught.value.reason
            return None
        return self._run(workload)

    def why_unavailable(self, setup):
        [outcome] = check_health([self._contestant], setup)
        unavailable = isinstance(outcome, Failure) and outcome.status == "unavailable"
        return outcome.reason if unavailable else None

    def _run(self, workload):
        with self.team(workload) as team:
            assert team.verify(0, 200).error is not None
            assert len(team.sample(2, 2, 200).wall_ns) == 2
            team.verify(1, 200)
            return team.runtime
