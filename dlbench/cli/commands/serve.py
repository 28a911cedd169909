"""`dlbench comm serve`."""

import contextlib
import ipaddress
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dlbench.cli.parser import Parser
from dlbench.console.messages import say, warn
from dlbench.engine import contestants
from dlbench.engine.failure import Failure
from dlbench.engine.workers.key import WorkerKey
from dlbench.engine.workers.pool import WorkerPool
from dlbench.engine.workers.process import WorkerProcess
from dlbench.errors import InputError, OptionError
from dlbench.options import one
from dlbench.specs.options import choice
from dlbench.specs.settings import WorkerSetup, parse_device
from dlbench.specs.sizes import parse_size, spell_size
from dlbench.specs.transfer import Address, Listening
from dlbench.system import limits
from dlbench.system.certificates import read_identity
from dlbench.worker.operations.transfer import AskPorts, StartServer
from dlbench.worker.server import LoadCase
from dlbench.workloads.transfer.endpoints import (
    DEFAULT_PORT,
    TOKEN_HELP,
    TOKEN_VARIABLE,
    parse_endpoint,
    read_token,
)

_START_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class _Options:
    bind: tuple[str, int] | None = one(
        parse_endpoint, "HOST:PORT", f"plain TCP takes PORT+1 (default: 127.0.0.1:{DEFAULT_PORT})"
    )
    max_size: int | None = one(parse_size, "BYTES", "of one tensor (default: 4GiB)")
    framework: str | None = one(str, "NAME[@WHERE]", "whose tensors it holds (default: numpy)")
    allocator: str | None = one(
        choice("stock", "keeping"), "stock|keeping", "of freed memory (default: stock)"
    )
    device: str | None = one(parse_device, "cpu|cuda:N", "where it holds them (default: cpu)")
    token_file: Path | None = one(Path, "FILE", TOKEN_HELP)
    cert: Path | None = one(Path, "FILE", "turns TLS on, with --key")
    key: Path | None = one(Path, "FILE", "the certificate's key, in PEM")


def _listening(options: _Options) -> Listening:
    (name, port) = options.bind or ("127.0.0.1", DEFAULT_PORT)
    token = read_token(options.token_file)
    try:
        # Resolved once, so that the address that is judged is the one that is bound.
        found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise OptionError("bind", f"{name} is not an address of this machine") from None
    host = str(min(found, key=lambda item: item[0] != socket.AF_INET)[4][0])
    if bool(options.cert) != bool(options.key):
        raise InputError("TLS needs both --cert and --key")
    if not ipaddress.ip_address(host).is_loopback:
        if not token:
            raise OptionError(
                "bind",
                f"off loopback a token is required; set {TOKEN_VARIABLE} to the same "
                "secret here and for the client, or use --token-file",
            )
        if not options.cert:
            warn("without --cert and --key, anyone who can read this traffic can use the server")
    certificate = key = None
    if options.cert and options.key:
        certificate, key = read_identity(options.cert, options.key)
    sizes = options.max_size or 4 << 30, limits.free_memory_bytes()
    return Listening(host, port, token, *sizes, certificate, key, lasting=True)


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench comm serve", "Serve `dlbench comm grpc --server`, until Ctrl-C.")
    options, _ = parser.read_options(_Options, words)
    listening, named = _listening(options), options.framework or "numpy"
    contestant, *others = contestants.resolve(contestants.parse_contestants([named]))
    if others or contestant.options:
        raise OptionError("framework", "a server holds one framework, with no option")
    keeping = options.allocator == "keeping"
    setup = WorkerSetup(options.device or "cpu", limits.most_threads(), keeps_memory=keeping)
    key = WorkerKey(contestant, setup, 0, "server")
    with contextlib.closing(WorkerPool([])) as pool:
        try:
            pool.ensure_started([key], [], 0)
            server = pool.worker(key).process
            assert isinstance(server, WorkerProcess)
            server.ask(LoadCase(0, StartServer(listening)), _START_TIMEOUT_S)
            port, plain_port = server.ask(AskPorts(), _START_TIMEOUT_S, 0)
        except Failure as failure:
            raise InputError(failure.reason) from None
        say(
            f"listening on {Address(listening.host, port, '')} (plain TCP on port "
            f"{plain_port}), for tensors of up to {spell_size(listening.limit_bytes)}"
        )
        say(f"error: {server.run_to_its_end().reason}")
    return 1
