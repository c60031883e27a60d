"""Puts Python functions in the place of CuPy's compiled ones.

CuPy reaches CUDA through two Cython modules of its own. Its other modules call those by C pointers, which they copy
from a table of capsules as they are imported. So a function is replaced in the table, and in each copy.
"""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import wrapt

from ...engine import HostCode
from ..elf import zeroed_variables

# How LLVM and Py_BuildValue spell each C type. Any other is an enumeration.
C_TYPES = {"PyObject *": ("ptr", "O"), "int": ("i32", "i"), "unsigned int": ("i32", "I"), "float": ("float", "f")}
C_TYPES |= {"intptr_t": ("i64", "L"), "size_t": ("i64", "K"), "uintmax_t": ("i64", "K")}
# The result that tells Cython of an exception, by the function's name or else by its type.
FAILED = {"funcGetAttribute": "-2", "streamGetPriority": "0", "int": "-1", "size_t": "-1", "float": "0.0"}
PYTHONS = ("PyObject_CallFunction", "PyLong_AsLongLong", "PyFloat_AsDouble", "Py_DecRef")
TYPE_FLAGS, IMMUTABLE = 21 * 8, 1 << 8  # where a type keeps its flags, and one of them

_python = ctypes.PyDLL("python", handle=ctypes.pythonapi._handle)  # so that these declarations reach nobody else
_python.PyCapsule_GetName.restype, _python.PyCapsule_GetPointer.restype = ctypes.c_char_p, ctypes.c_void_p


class Prototype(NamedTuple):
    name: str
    result: str
    parameters: list[str]  # without those that Cython adds


def prototypes(module: Any) -> dict[str, Prototype]:
    """Of the module's functions that can be replaced. The rest only fill in a struct."""
    found = {}
    for name, capsule in module.__pyx_capi__.items():
        if spelt := re.fullmatch(r"(.*?) ?\((.*)\)", _python.PyCapsule_GetName(ctypes.py_object(capsule)).decode()):
            result = "PyObject *" if spelt[1].endswith("*") else spelt[1]
            listed = (re.sub("struct __pyx_obj.*", "PyObject *", each) for each in spelt[2].split(", "))
            if result in C_TYPES:
                found[name] = Prototype(name, result, [p for p in listed if p != "void" and "__pyx" not in p])
    return found


class Redirection:
    """It lasts as long as the process, since CuPy frees its last arrays after Python has dropped this module."""

    def __init__(self, functions: Mapping[tuple[Any, str], Callable[..., Any]]) -> None:
        """`functions` are keyed by a module and a name in it."""
        known = {module: prototypes(module) for module in {module for module, _ in functions}}
        wanted = [known[module][name] for module, name in functions]
        self._capsules = [ctypes.py_object(module.__pyx_capi__[name]) for module, name in functions]
        self._usual = [_python.PyCapsule_GetPointer(each, _python.PyCapsule_GetName(each)) for each in self._capsules]
        self._functions, self._code = list(functions.values()), HostCode(_trampolines(wanted), "link")
        pythons = (ctypes.cast(_python[name], ctypes.c_void_p).value for name in PYTHONS)
        self._table = np.array([*pythons, *map(id, self._functions), *self._usual], np.uint64)
        ctypes.CFUNCTYPE(None, ctypes.c_int64)(self._code.address)(self._table.ctypes.data)
        self._ours = self._table[-len(wanted) :].tolist()
        _python.Py_IncRef(ctypes.py_object(self))

    def turn_on(self) -> None:
        self._replace(self._usual, self._ours)

    def turn_off(self) -> None:
        self._replace(self._ours, self._usual)

    def _replace(self, old: list[int], new: list[int]) -> None:
        for capsule, address in zip(self._capsules, new, strict=True):
            _python.PyCapsule_SetPointer(capsule, ctypes.c_void_p(address))
        replacements, sought = dict(zip(old, new, strict=True)), np.array(old, np.uint64)
        for words in map(_variables_of, _compiled_modules()):
            for place in np.flatnonzero(np.isin(words, sought)):
                words[place] = replacements[int(words[place])]


def _compiled_modules() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("cupy", "cupyx", "cupy_backends"):
            # Not by getattr, which would import a module that CuPy has put off.
            file = object.__getattribute__(module, "__dict__").get("__file__") or ""
            yield from [file] * file.endswith((".so", ".pyd"))


@cache
def _variables_of(file: str) -> np.ndarray:
    if sys.platform == "win32":
        from pefile import PE

        with PE(file, fast_load=True) as library:
            [data] = (section for section in library.sections if section.Name.rstrip(b"\0") == b".data")
        base, place = ctypes.CDLL(file)._handle, range(data.VirtualAddress, data.VirtualAddress + data.Misc_VirtualSize)
    else:
        base = ctypes.c_uint64.from_address(ctypes.CDLL(file)._handle).value  # the first field of the loader's record
        place = zeroed_variables(Path(file))
    return np.ctypeslib.as_array((ctypes.c_uint64 * (len(place) // 8)).from_address(base + place.start))


def _trampolines(wanted: list[Prototype]) -> str:
    """In LLVM's language, because an exception cannot pass through a callback of ctypes.

    `link` takes a table of PYTHONS and of the functions to call, and adds the addresses of the trampolines to it.
    """
    first = len(PYTHONS) + len(wanted)
    stores = "".join(
        f"%to{n} = getelementptr ptr, ptr %table, i64 {first + n}\nstore ptr @call{n}, ptr %to{n}\n"
        for n in range(len(wanted))
    )
    link = f"define void @link(ptr %table) {{\nstore ptr %table, ptr @table\n{stores}ret void\n}}"
    return "\n".join(["@table = internal global ptr null", link, *map(_trampoline, range(len(wanted)), wanted)])


def _trampoline(number: int, prototype: Prototype) -> str:
    types = [C_TYPES.get(parameter, C_TYPES["int"]) for parameter in prototype.parameters]
    listed, result = [f"{kind} %given{n}" for n, (kind, _) in enumerate(types)], C_TYPES[prototype.result][0]
    loads = "".join(
        f"%at{n} = getelementptr ptr, ptr %table, i64 {n}\n%{name} = load ptr, ptr %at{n}\n"
        for name, n in (("call", 0), ("as_int", 1), ("as_float", 2), ("drop", 3), ("function", len(PYTHONS) + number))
    )
    ending = {
        "ptr": "",
        "i64": "%value = call i64 %as_int(ptr %got)",
        "i32": "%wide = call i64 %as_int(ptr %got)\n%value = trunc i64 %wide to i32",
        "float": "%wide = call double %as_float(ptr %got)\n%value = fptrunc double %wide to float",
    }[result]
    failed = "null" if result == "ptr" else FAILED.get(prototype.name) or FAILED.get(prototype.result, "0")
    return f"""
        @form{number} = private constant [{len(types) + 3} x i8] c"({"".join(code for _, code in types)})\\00"
        define internal {result} @call{number}({", ".join(listed)}) {{
            %table = load ptr, ptr @table
            {loads}%got = call ptr (ptr, ptr, ...) %call({", ".join(["ptr %function", f"ptr @form{number}", *listed])})
            %raised = icmp eq ptr %got, null
            br i1 %raised, label %failed, label %done
        failed:
            ret {result} {failed}
        done:
            {ending}
            {f"call void %drop(ptr %got) ret {result} %value" if ending else "ret ptr %got"}
        }}"""


def wrap_method(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    """As wrapt does, for a compiled class too, which Python does not let change."""
    if (flags := ctypes.c_ulong.from_address(id(kind) + TYPE_FLAGS)).value == kind.__flags__:
        flags.value &= ~IMMUTABLE
    wrapt.wrap_function_wrapper(kind, name, wrapper)
