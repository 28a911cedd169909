"""`dlbench comm serve`."""

import argparse
import contextlib
import ipaddress
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

from dlbench.cli.console import say, warn
from dlbench.cli.parser import Parser, argument_type
from dlbench.comm.endpoints import (
    DEFAULT_PORT,
    TOKEN_VARIABLE,
    add_token_option,
    parse_endpoint,
    read_token,
)
from dlbench.engine import contestants
from dlbench.engine.pool import WorkerPool
from dlbench.engine.process import WorkerProcess
from dlbench.engine.team import Failure, Seat
from dlbench.errors import InputError
from dlbench.specs.options import choice
from dlbench.specs.settings import Setup, parse_device
from dlbench.specs.sizes import parse_size, spell_size
from dlbench.specs.transfer import Address, Listening
from dlbench.system import limits
from dlbench.system.certificates import read_identity
from dlbench.worker import protocol

_START_TIMEOUT_S = 60.0


def _listening(options: argparse.Namespace) -> Listening:
    (name, port), token = options.bind, read_token(options)
    try:
        # Resolved once, so that the address that is judged is the one that is bound.
        found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(f"--bind: {name} is not an address of this machine") from None
    host = str(min(found, key=lambda item: item[0] != socket.AF_INET)[4][0])
    if bool(options.cert) != bool(options.key):
        raise InputError("TLS needs both --cert and --key")
    if not ipaddress.ip_address(host).is_loopback:
        if not token:
            raise InputError(
                f"--bind: off loopback a token is required; set {TOKEN_VARIABLE} to the same "
                "secret here and for the client, or use --token-file"
            )
        if not options.cert:
            warn("without --cert and --key, anyone who can read this traffic can use the server")
    certificate, key = read_identity(options.cert, options.key) if options.cert else (None, None)
    return Listening(
        host,
        port,
        token,
        options.max_size,
        limits.free_memory_bytes(),
        certificate,
        key,
        lasting=True,
    )


def run(words: Sequence[str]) -> int:
    parser = Parser("dlbench comm serve", "Serve `dlbench comm grpc --server`, until Ctrl-C.")
    settings: list[tuple[str, Callable[[str], object], str, str, str]] = [
        (
            "--bind",
            parse_endpoint,
            f"127.0.0.1:{DEFAULT_PORT}",
            "HOST:PORT",
            "plain TCP takes PORT+1",
        ),
        ("--max-size", parse_size, "4GiB", "BYTES", "of one tensor"),
        ("--framework", str, "numpy", "NAME[@WHERE]", "whose tensors it holds"),
        ("--allocator", choice("stock", "keeping"), "keeping", "stock|keeping", "of freed memory"),
        ("--device", parse_device, "cpu", "cpu|cuda:N", "where it holds them"),
    ]
    for flag, parse, default, metavar, explanation in settings:
        about = f"{explanation} (default: {default})"
        parser.add_argument(
            flag, type=argument_type(parse), default=default, metavar=metavar, help=about
        )
    add_token_option(parser)
    parser.add_argument("--cert", type=Path, metavar="FILE", help="turns TLS on, with --key")
    parser.add_argument("--key", type=Path, metavar="FILE", help="the certificate's key, in PEM")
    options = parser.read(words)

    listening = _listening(options)
    contestant, *others = contestants.resolve(contestants.parse_requests([options.framework]))
    if others:
        raise InputError("--framework: a server holds one framework")
    seat = Seat(
        contestant,
        Setup(options.device, limits.most_threads(), keeps_memory=options.allocator == "keeping"),
        0,
        "server",
    )
    with contextlib.closing(WorkerPool([])) as pool:
        try:
            pool.seat_all([seat], [], 0)
            server = pool.worker(seat).process
            assert isinstance(server, WorkerProcess)
            server.ask(protocol.Serve(0, list(listening)), _START_TIMEOUT_S)
            listens, _ = server.ask(protocol.Ports(0), _START_TIMEOUT_S)
        except Failure as failure:
            raise InputError(failure.reason) from None
        say(
            f"listening on {Address(listening.host, listens.port, '')} (plain TCP on port "
            f"{listens.plain_port}), for tensors of up to {spell_size(listening.limit_bytes)}"
        )
        say(f"error: {server.run_to_its_end().reason}")
    return 1
