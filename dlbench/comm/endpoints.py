"""Addresses and tokens, as the client and the server both take them."""

import argparse
import os
import re
from pathlib import Path

from dlbench.cli.parser import Parser
from dlbench.errors import InputError

TOKEN_VARIABLE = "DLBENCH_TOKEN"
DEFAULT_PORT = 50051


def parse_endpoint(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]+))(?::([0-9]{1,5}))?", text, re.ASCII)
    if not match or int(match[3] or 0) > 65534:
        raise ValueError(f"{text!r} is not of the form HOST:PORT or [IPV6]:PORT, up to port 65534")
    return match[1] or match[2], int(match[3] or DEFAULT_PORT)


def add_token_option(parser: Parser) -> None:
    # Never a value on the command line, which `ps` shows and the result file keeps.
    explanation = f"holds the secret that both sides share (default: ${TOKEN_VARIABLE})"
    parser.add_argument("--token-file", type=Path, metavar="FILE", help=explanation)


def read_token(options: argparse.Namespace) -> str:
    if options.token_file is None:
        return os.environ.get(TOKEN_VARIABLE, "").strip()
    try:
        token: str = options.token_file.read_text("utf-8-sig").strip()
    except OSError as error:
        raise InputError(f"{options.token_file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{options.token_file}: not text in UTF-8") from None
    if not token:
        raise InputError(f"{options.token_file}: the file is empty")
    return token
