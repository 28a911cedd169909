"""A host on which workers can be started: this one, or another through its agent."""

import contextlib
import os
import signal
import socket
from typing import Any

from dlbench.engine.cluster import connection
from dlbench.engine.cluster.agent import Facts
from dlbench.engine.failure import Failure
from dlbench.engine.workers.process import Children, Ends, WorkerProcess, spawning


class Host:
    """Starts ranks on this machine."""

    lost = False

    def __init__(self, name: str, facts: Facts) -> None:
        self.name, self.facts = name, facts

    def inherited(self) -> dict[str, str]:
        return dict(os.environ)

    def start(self, python: str, variables: dict[str, str]) -> WorkerProcess:
        return WorkerProcess(spawning(python, variables))


class RemoteHost(Host, Children):
    def __init__(
        self,
        name: str,
        facts: Facts,
        control: connection.AgentConnection,
        listener: socket.socket,
        secret: str,
    ) -> None:
        super().__init__(name, facts)
        self._control, self._listener, self._secret = control, listener, secret
        self.address: str = control.socket.getpeername()[0]
        self.our_address: str = control.socket.getsockname()[0]

    def inherited(self) -> dict[str, str]:
        """Gives the variables by which ranks agree on their network. An agent adds its host's."""
        return {key: text for key, text in os.environ.items() if key[:5] in ("NCCL_", "GLOO_")}

    def start(self, python: str, variables: dict[str, str]) -> WorkerProcess:
        self._tell("start", python, variables)
        links = [
            None
            if self.lost
            else connection.accept(self._listener, self._secret, connection.PATIENCE_S)
            for _ in ("channel", "output")
        ]
        channel, output = links
        if channel and output and isinstance(pid := self._answer(), int):
            return WorkerProcess(Ends(pid, channel.bare(), output.bare().detach(), self))
        for link in filter(None, links):
            link.close()
        self.close()
        cause = pid if channel and output and pid else "its agent does not answer"
        raise Failure("unavailable", f"on {self.name}, {cause}")

    def send_signal(self, pid: int, number: signal.Signals) -> None:
        self._tell("signal", pid, number)

    def has_exited(self, pid: int) -> bool:
        self._tell("exited", pid)
        return self._answer() is not False

    def end(self, pid: int) -> int | None:
        self._tell("end", pid)
        code: int | None = self._answer()
        return code

    def _tell(self, *message: object) -> None:
        try:
            self._control.send(message)
        except OSError:
            self.close()

    def _answer(self) -> Any:
        """Reads the agent's next answer, or gives None once the host is lost."""
        with contextlib.suppress(OSError):
            return self._control.receive()
        self.close()
        return None

    def close(self) -> None:
        self.lost = True
        self._control.close()
