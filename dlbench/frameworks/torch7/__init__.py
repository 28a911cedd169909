import os
import shutil
from typing import Optional

from dlbench.errors import InputError
from dlbench.frameworks.catalogue import Framework, OwnInstall, Recipe

PREFIX = "TORCH7_PREFIX"
LUA_FOLDER = os.path.join("share", "lua", "5.1")


def find_prefix(where: Optional[str], search_path: Optional[str] = None) -> str:
    """Takes the install's folder, the checkout that holds that as `install`, or its `th`."""
    named = os.path.expanduser(where) if where else shutil.which("th", path=search_path)
    if named is None:
        raise InputError("no `th` is on the PATH; name your install of Torch7 as torch7@PREFIX")
    if not os.path.exists(named):
        raise InputError(f"{named}: no such install of Torch7")
    path = os.path.realpath(named)
    path = path if os.path.isdir(path) else os.path.dirname(os.path.dirname(path))
    for prefix in (path, os.path.join(path, "install")):
        if os.path.isfile(os.path.join(prefix, LUA_FOLDER, "torch", "init.lua")):
            return prefix
    raise InputError(f"{named} is no Torch7 for LuaJIT: it has no {LUA_FOLDER}/torch/init.lua")


FRAMEWORK = Framework(
    module="torch7",
    recipe=Recipe("7", [], lambda version, python: []),
    resident_bytes=60 << 20,
    position=7,
    gpu=False,
    own_install=OwnInstall(find_prefix, PREFIX),
)
