"""Keeps the secrets in a user's command out of result files, pages and messages."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

HIDDEN = "***"
# Only these are recorded, since an environment also holds secrets.
RECORDED_VARIABLES = (
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_VISIBLE_DEVICES",
    "DNNL_MAX_CPU_ISA",
    "GOMP_CPU_AFFINITY",
    "GOMP_SPINCOUNT",
    "KMP_AFFINITY",
    "KMP_BLOCKTIME",
    "LD_PRELOAD",
    "MALLOC_ARENA_MAX",
    "MALLOC_MMAP_MAX_",
    "MALLOC_TRIM_THRESHOLD_",
    "MKL_CBWR",
    "MKL_ENABLE_INSTRUCTIONS",
    "MXNET_ENGINE_TYPE",
    "OMP_PLACES",
    "OMP_PROC_BIND",
    "OMP_WAIT_POLICY",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
    "TF_XLA_FLAGS",
    "XLA_FLAGS",
)
_LEAST_LENGTH = 6  # Of a secret that is looked for in other text.
_LEAST_KEY_LENGTH = 12  # A shorter `key` is likelier to be a sort's or a dictionary's.
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|passphrase|credential|authorization|cookie|webhook"
    r"|(api|access|private|auth|licen[cs]e|ssh|signing)_?key"
    r"|(^|_)(auth|pwd?|pat|dsn|bearer|jwt|creds)$|_pass$|token$"
)
_NO_SECRET_NAME = re.compile(r"(^|_)(pad|eos|bos|sep|cls|unk|mask|per|first|last|next|stop)_token$")
_NO_SECRET_VALUE = re.compile(r"[\d.]{0,5}|True|False|None|\*\*\*\d*")
_SECRET_TEXT = re.compile(
    r"(?<=://)(?:[^/\s'\":]*:[^\s'\"]*|[^/\s'\"]+)(?=@)"  # A URL's user and password.
    r"|(?<=\bBearer )[\w.~+/=-]{6,}"
    r"|(?i:(?<=[?&])[\w-]*(?:token|key|sig|signature|secret|password|auth)=)(?P<value>[^&\s'\"]+)"
    r"|\b(?:(?:gh[opsur]|github_pat|hf)_|(?:sk|glpat|pypi|xox[a-z])-|AKIA|AIza|eyJ)"
    r"(?=[\w-]*[A-Z0-9])[\w.-]{16,}"
)
_NAMED_VALUE = re.compile(r"""([\w-]+)["']?\s*[=:]\s*["']?(?:Basic |Bearer )?([^\s"';,&}]+)""")
_SHORTENED = re.compile(r"""([^\s'"]{4,})\.\.\.([^\s'"]{4,})""")  # As pytest shows a long value.
_SHELL_WORD = re.compile(r"""(?:[^\s;&|()<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*"|['"\\])+""", re.S)
# A command, a path, an option or a variable's name. Any other word of a build may be a secret.
_PLAIN_WORD = re.compile(
    r"""["']?([\[\]a-z_./*+,!-]*(\d[\d.]{0,4})?|-[A-Za-z]\d{0,3}|\$\{?\w+\}?[a-z_./-]*
    |[\w./-]+\.(py|sh|txt|toml|cfg|c|cc|cpp|cu|so|o)|-f(PIC|PIE)|Makefile|Release|Debug|ON|OFF)["']?""",
    re.VERBOSE,
)
_BUILD_SETTING = re.compile(
    r"CC|CXX|(C|CXX|CPP|LD|NVCC|RUST|MAKE)FLAGS|MAX_JOBS|-DCMAKE_BUILD_TYPE"
)
_SECRET_FLAGS = ("-u", "-p", "-H", "--user", "--header")

Text = TypeVar("Text")
_known: set[str] = set()


def _remember(secret: str) -> str:
    if len(secret := secret.strip("'\"")) >= _LEAST_LENGTH and secret != HIDDEN:
        _known.update([secret, repr(secret)[1:-1]])
    return HIDDEN


def _names_a_secret(name: str, value: str) -> bool:
    name = re.sub(r"\W+", "_", name.lower())
    if _NO_SECRET_NAME.search(name) or _NO_SECRET_VALUE.fullmatch(value):
        return False
    is_random = bool(re.search(r"[A-Z].*\d|\d.*[A-Za-z]", value))
    is_key = name.endswith("key") and (is_random or len(value) >= _LEAST_KEY_LENGTH)
    return is_key or bool(_SECRET_NAME.search(name))


def _hide_match(found: re.Match[str]) -> str:
    secret = found["value"] or found[0]
    return found[0].removesuffix(secret) + _remember(secret)


def _hide_shortened(found: re.Match[str]) -> str:
    head, tail = found.groups()
    is_secret = any(secret.startswith(head) or secret.endswith(tail) for secret in _known)
    return HIDDEN if is_secret else found[0]


def _hide_named(found: re.Match[str]) -> str:
    name, value = found.groups()
    is_secret = _names_a_secret(name, value)
    return found[0].removesuffix(value) + _remember(value) if is_secret else found[0]


def scrub(text: str) -> str:
    """Hides the secrets that this process has met, and anything that has a secret's form."""
    text = _SECRET_TEXT.sub(_hide_match, text)
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return _SHORTENED.sub(_hide_shortened, text) if _known and "..." in text else text


def remember_secrets(command: Sequence[str]) -> None:
    """Notes the secrets of a command and of the environment, which users' code may print."""
    for name, value in os.environ.items():
        remember_variable(name, value)
    redact_command(command)


def describe_variables(variables: Iterable[tuple[str, str]]) -> str:
    """Gives each one's name, with its value only if that is known to be no secret."""
    return " ".join(
        f"{name}={value}" if name in RECORDED_VARIABLES else name for name, value in variables
    )


def remember_variable(name: str, value: str) -> None:
    if name not in ("PWD", "OLDPWD") and _names_a_secret(name, value) and value[:1] != os.sep:
        _remember(value)


def redact_value(name: str, value: Text) -> Text | str:
    """Gives a parameter's value as it may be stored."""
    if _names_a_secret(name, str(value)):
        return _remember(str(value))
    return _NAMED_VALUE.sub(_hide_named, scrub(value)) if isinstance(value, str) else value


class ParameterRedactor:
    """Does the same for a sweep. Secrets that differ get numbers, to keep their cases apart."""

    def __init__(self) -> None:
        self._counts: dict[tuple[str, str], int] = {}
        self._shown = functools.lru_cache(maxsize=None, typed=True)(self._number)

    def _number(self, name: str, value: Any) -> Any:
        if (text := redact_value(name, value)) == value:
            return value
        count = self._counts[name, text] = self._counts.get((name, text), 0) + 1
        return f"{text}{count}" if count > 1 else text

    def redact(self, parameters: Mapping[str, Text]) -> dict[str, Text | str]:
        return {name: self._shown(name, value) for name, value in parameters.items()}


def splits_a_password(values: str) -> bool:
    """Whether a list has a comma inside a URL's password, where no sweep can be meant."""
    return bool(re.search(r"://[^/\s:@,]*:[^\s@]*,(?:(?!://)[^\s@])*@", values))


def redact_parameter(text: str) -> str:
    """Does the same for `NAME=VALUE,VALUE`."""
    name, equals, values = text.partition("=")
    if not equals or splits_a_password(values):
        return redact_value("", text)
    items = values.split(",")
    shown = [redact_value(name.strip(), item.strip()) for item in items]
    return text if shown == list(map(str.strip, items)) else name + equals + ",".join(shown)


def _shell_words(command: str) -> Iterator[tuple[re.Match[str], str]]:
    """Yields each word, and what may be shown of it."""
    before = ""
    for found in _SHELL_WORD.finditer(command):
        word = found[0]
        name, equals, value = word.partition("=")
        if not (equals and re.fullmatch(r"[\w.-]+", name)):
            name, equals, value = before if before.startswith("-") else "", "", word
        if value.lstrip('"').startswith("$") and _PLAIN_WORD.fullmatch(value):
            shown = value
        elif not value.startswith("-") and _names_a_secret(name, value):
            shown = _remember(value)
        elif "://" in value and not value.isspace():
            shown = re.sub(r"(://[^/]*/).*[A-Z0-9?].*?(['\"]?)$", rf"\1{HIDDEN}\2", scrub(value))
        elif _BUILD_SETTING.fullmatch(name) or name in RECORDED_VARIABLES:
            shown = scrub(value)
        else:
            is_plain = _PLAIN_WORD.fullmatch(value) and name not in _SECRET_FLAGS
            is_variable = equals and not name.startswith("-") and not value.isdigit()
            shown = scrub(value) if is_plain and not is_variable else HIDDEN
        yield found, word.removesuffix(value) + shown
        before = "" if equals else word


def redact_shell(command: str) -> str:
    """Keeps only those words of a shell command that are plainly no secret."""
    for found, shown in reversed(list(_shell_words(command))):
        command = command[: found.start()] + shown + command[found.end() :]
    return command


def scrub_shell_output(output: str, command: str) -> str:
    """Scrubs a command's output, and also hides the command's words that only may be secrets."""
    for found, shown in _shell_words(command):
        hidden = found[0].removeprefix(shown.removesuffix(HIDDEN)).strip("'\"")
        if shown.endswith(HIDDEN) and len(hidden) >= _LEAST_LENGTH:
            output = output.replace(hidden, HIDDEN)
    return scrub(output)


def redact_option(option: str, text: str) -> str:
    """Gives an option's text as it may be stored. The option is named without dashes."""
    return {"build": redact_shell, "param": redact_parameter}.get(option, scrub)(text)


def redact_table(value: Any, key: str = "", is_parameter: bool = False) -> Any:
    """Does the same for all of the options in a suite."""
    if isinstance(value, dict):
        inner = key.lower() == "param"
        return {name: redact_table(item, name, inner) for name, item in value.items()}
    if isinstance(value, list):
        return [redact_table(item, key, is_parameter) for item in value]
    if is_parameter:
        return redact_value(key, value)
    return redact_option(key.lower(), value) if isinstance(value, str) else value


def redact_command(words: Sequence[str]) -> list[str]:
    shown = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, text = word.partition("=")
        if before in ("--build", "--param"):
            shown.append(redact_option(before[2:], word))
        elif flag.startswith("--") and equals:
            shown.append(f"{flag}={redact_option(flag[2:], text)}")
        else:
            shown.append(word)
    return list(map(scrub, shown))
