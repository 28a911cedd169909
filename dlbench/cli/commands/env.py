"""`dlbench env`."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlbench import native
from dlbench.cli.parser import Parser
from dlbench.console.messages import say, show
from dlbench.engine.contestants import Contestant, how_to_get, known_framework
from dlbench.engine.failure import Failure
from dlbench.errors import InputError, OptionError
from dlbench.frameworks.catalogue import find_framework
from dlbench.options import one
from dlbench.specs.settings import WorkerSetup
from dlbench.system import environments, interpreters
from dlbench.system.environments import Environment
from dlbench.system.installers import InstallError
from dlbench.workloads.kernel.health import check_health

_ACTIONS = {
    "create": "install a framework in an environment of its own",
    "list": "show the environments",
    "remove": "delete an environment",
}


@dataclass(frozen=True)
class _Options:
    python: str | None = one(str, "X.Y|PATH", "for create, the interpreter to build it on")


def run(words: Sequence[str]) -> int:
    about = "Isolated environments, for frameworks that cannot share one."
    action = Parser("dlbench env", about).choose("action", _ACTIONS, words)
    parser = Parser(f"dlbench env {action}", _ACTIONS[action].capitalize() + ".")
    parser.add_argument("name", metavar="NAME[==VERSION]", nargs="?" if action == "list" else None)
    options, named = parser.read_options(_Options, words[1:])
    if options.python and action != "create":
        raise OptionError("python", "only create takes it")
    try:
        if action == "create":
            _create(*_parse(named.name), options.python)
        elif action == "remove":
            _remove(*_parse(named.name))
        else:
            found = _matching(*_parse(named.name)) if named.name else environments.installed()
            show(f"{environment!s:<24} {environment.python}" for environment in found)
            if not found:
                say(f"no environments in {environments.home()}")
    except InstallError as error:
        say(f"error: {named.name}: {error}")
        return 1
    return 0


def _parse(text: str) -> tuple[str, str | None]:
    name, equals, version = text.replace("@", "==", 1).partition("==")
    if equals and not environments.is_version(version):
        raise InputError(f"{version!r} is not a version; write it like mxnet==1.9.1")
    return known_framework(name), version or None


def _matching(name: str, version: str | None) -> list[Environment]:
    if version is None:
        return environments.installed(name)
    return list(filter(None, [environments.find(name, version)]))


def _create(name: str, version: str | None, python: str | None) -> None:
    if find_framework(name).own_install:
        raise InputError(f"dlbench cannot install {name}; {how_to_get(name)}")
    version = version or find_framework(name).recipe.version
    if existing := environments.find(name, version):
        has = "{}.{}".format(*interpreters.inspect(existing.python)[0])
        if python and environments.is_version(python) and python != has:
            raise InputError(f"{existing} exists on Python {has}; `dlbench env remove` it first")
        say(f"{existing} is already there, on Python {has}")
        return
    native.loop()
    say(f"creating {name}=={version} in {environments.home()}")
    created = environments.create(name, version, python, _check)
    say(f"{created} computes correctly; use it with --framework {name}@{version}")


def _check(environment: Environment) -> None:
    contestant = Contestant(str(environment), environment.framework, None, environment.python)
    [outcome] = check_health([contestant], WorkerSetup())
    if isinstance(outcome, Failure):
        raise InstallError(f"it installed but does not compute, and was removed: {outcome.reason}")


def _remove(name: str, version: str | None) -> None:
    found = _matching(name, version)
    if not found:
        raise InputError(f"no such environment of {name}; see `dlbench env list`")
    if len(found) > 1:
        raise InputError(f"name one of {', '.join(map(str, found))}")
    environments.remove(found[0])
    say(f"removed {found[0]}")
