"""Refuses what the simulator lacks, by the name that the user called."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

from ...errors import NeedsGpu
from ..callers import is_the_users, library_of

FEATURES = {
    "^ipc": "memory that processes share",
    "^link": "the driver's linker",
    "Peer": "a second device",
}


def called_name() -> str:
    """The function of CuPy's that the user has called, such as cupy.linalg.inv; or nothing, if it is compiled."""
    frame: Any = sys._getframe()
    name = ""
    while frame and not is_the_users(file := frame.f_code.co_filename):
        if library_of(file).startswith("cupy") and not frame.f_code.co_name.startswith("<"):
            module, function = frame.f_globals["__name__"], frame.f_code.co_qualname
            if "self" in frame.f_locals and "." in function:  # a method may be that of a private base class
                kind = type(frame.f_locals["self"])
                module, function = kind.__module__, f"{kind.__name__}.{frame.f_code.co_name}".removesuffix(".__init__")
            name = _public_name(module, function)
        frame = frame.f_back
    return name


def _public_name(module: str, function: str) -> str:
    parts = module.split(".")
    public = next((parts[:end] for end, part in enumerate(parts) if part.startswith("_")), parts)
    has_it = (public[:end] for end in range(1, len(public)) if function in vars(sys.modules[".".join(public[:end])]))
    return ".".join([*next(has_it, public), function])


def refuse(lack: str) -> NoReturn:
    name = called_name()
    raise NeedsGpu(f"{name or 'This call'} needs a GPU, since the simulator lacks {lack}.")


def refusing(lack: str) -> Callable[..., NoReturn]:
    def refused(*arguments: Any, **named: Any) -> NoReturn:
        refuse(lack)

    return refused


class LibraryShim(ModuleType):
    """Takes the place of CuPy's module for one of NVIDIA's libraries. It refuses each function that it is not given."""

    def __init__(self, name: str, library: str, **served: Any) -> None:
        super().__init__(name)
        vars(self).update(served, _library=library)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name.endswith("Error"):
            return vars(self).setdefault(name, type(name, (RuntimeError,), {}))
        is_asked_about = name.startswith(("is_", "get_build", "getVersion", "create"))
        lack = self._library if is_asked_about else f"{self._library}'s {name}"
        return 0 if name.isupper() or name == "available" else refusing(lack)

    def take_its_place(self) -> None:
        package, _, name = self.__name__.rpartition(".")
        sys.modules[self.__name__] = self
        for parent in (package, "cupy.cuda" * package.endswith(".libs")):
            if parent in sys.modules and parent != "cupyx":  # to touch that would import it, which is slow
                setattr(sys.modules[parent], name, self)
