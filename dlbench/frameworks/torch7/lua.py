"""LuaJIT in this process, with Torch7's tensors in the memory of NumPy's arrays."""

import ctypes
import glob
import os
import re
from typing import Any, List, NamedTuple, Optional

import numpy as np

from dlbench.errors import Unavailable
from dlbench.frameworks.torch7 import LUA_FOLDER
from dlbench.specs.options import Shape

_REGISTRY, _GLOBALS = -10000, -10002
_TYPES = {"float32": "Float", "float64": "Double", "int64": "Long"}
_LOADING = f"""
local own = prefix .. '/{LUA_FOLDER}/'
package.path = own .. '?.lua;' .. own .. '?/init.lua;' .. package.path
package.cpath = prefix .. '/lib/lua/5.1/?.so;' .. prefix .. '/lib/?.so;' .. package.cpath
require 'nn'
function over(kind, address, sizes)
  sizes = torch.LongStorage(sizes)
  local count = torch.LongTensor(sizes):prod()
  return torch[kind .. 'Tensor'](torch[kind .. 'Storage'](count, address), 1, sizes)
end
"""


class LuaError(Exception):
    pass


def type_of(dtype: str) -> str:
    return f"'torch.{_TYPES[dtype]}Tensor'"


def over(array: np.ndarray, address: Optional[str] = None) -> str:
    """Spells a tensor in a contiguous array's memory, which must outlive it."""
    sizes = ", ".join(map(str, array.shape or (1,)))
    return f"over('{_TYPES[array.dtype.name]}', {address or array.ctypes.data}, {{{sizes}}})"


def library_in(prefix: str, name: str = "TH") -> str:
    return os.path.join(prefix, "lib", f"lib{name}.so")


def _open(paths: List[str], name: str) -> Any:
    cause = ""
    for path in paths:
        try:
            return ctypes.CDLL(path, os.RTLD_GLOBAL)  # Lua's modules take their symbols from it.
        except OSError as error:
            cause = cause or str(error)
    raise Unavailable(f"Torch7's {name} cannot be loaded: {cause}")


class Lua:
    def __init__(self, prefix: str) -> None:
        own = sorted(glob.glob(os.path.join(glob.escape(prefix), "lib", "libluajit*.so*")))
        api = self.api = _open([*own, "libluajit-5.1.so.2"], "LuaJIT")
        api.luaL_newstate.restype, api.lua_tolstring.restype = ctypes.c_void_p, ctypes.c_char_p
        api.lua_tonumber.restype = ctypes.c_double
        self.state = ctypes.c_void_p(api.luaL_newstate())
        for name in ("TH", "luaT"):  # An install that was moved would not find them.
            _open([library_in(prefix, name)], name)
        api.luaL_openlibs(self.state)
        api.lua_pushstring(self.state, os.fsencode(prefix))
        api.lua_setfield(self.state, _GLOBALS, b"prefix")
        try:
            self.run(_LOADING)
        except LuaError as error:
            cause = re.sub(r'\[string ".*?"\]:\d+: ', "", str(error))
            raise Unavailable(f"Torch7 in {prefix} does not load: {cause}") from None

    def require(self, status: int) -> None:
        if status:
            text = (self.api.lua_tolstring(self.state, -1, None) or b"").decode(errors="replace")
            self.api.lua_settop(self.state, 0)
            kind = MemoryError if "not enough memory" in text else LuaError
            raise kind(text.partition("\n\tno ")[0].partition("stack traceback")[0].strip(": \n"))

    def _push(self, source: str) -> None:
        self.require(self.api.luaL_loadstring(self.state, source.encode()))
        self.require(self.api.lua_pcall(self.state, 0, 1, 0))

    def run(self, source: str) -> float:
        """Gives the number that it returns, if any."""
        self._push(source)
        number = float(self.api.lua_tonumber(self.state, -1))
        self.api.lua_settop(self.state, 0)
        return number

    def keep(self, source: str) -> "Kept":
        self._push(source)
        return Kept(self, self.api.luaL_ref(self.state, _REGISTRY))


class Kept:
    """A value that Lua keeps for as long as this lives. If it is a function, this calls it."""

    def __init__(self, lua: Lua, reference: int) -> None:
        self._lua, self._reference = lua, reference
        self.name = f"debug.getregistry()[{reference}]"

    def __call__(self, *numbers: int) -> None:
        api, state = self._lua.api, self._lua.state
        api.lua_rawgeti(state, _REGISTRY, self._reference)
        for number in numbers:
            api.lua_pushnumber(state, ctypes.c_double(number))
        self._lua.require(api.lua_pcall(state, len(numbers), 0, 0))

    def __del__(self) -> None:
        self._lua.api.luaL_unref(self._lua.state, _REGISTRY, self._reference)


class LuaTensor(NamedTuple):
    """A tensor in Torch7's own memory."""

    name: str  # An expression that gives it.
    shape: Shape
