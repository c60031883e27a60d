"""Kernels in CUDA C++."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ...sim import Argument, Geometry, Label, Module, Program, Site, parse
from ..arrays import SimArray
from ..devices import device
from ..errors import CompileError
from . import cutlass
from .code import SIMULATED_CAPABILITY, Native, Resources, Simulated
from .labels import cpp_label
from .nvrtc import FILE_NAME, Compiled, compile_cpp
from .signature import PROBE, Parameter, parameters, probe_expression

ARCHITECTURE = "compute_{}{}".format(*SIMULATED_CAPABILITY)
PLACEHOLDER = "YOUR CODE HERE"
BARE_DECLARATION = (
    r"[;{}]\s*(?:float|double|int|unsigned|long|short|char|bool|size_t|T)\w*\s(?:[^;{}]*,)?[^;{}=(,]*[;,]"
)


def kernel_names(text: str) -> list[str]:
    """As far as they can be told without compiling."""
    return re.findall(r"__global__[^;{]*?(?!__launch)\b(\w+)\s*\(", text)


def without_comments(text: str) -> str:
    return re.sub(r"(?s)//[^\n]*|/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n"), text)


class CppModule:
    """One text and its kernels, which share its `__device__` and `__constant__` variables."""

    def __init__(self, text: str, instance: str | None = None, for_hopper: bool = False) -> None:
        """`instance` names a template's instance to compile, such as `tiled<16>`."""
        # The suffix `a` admits instructions that no later card has.
        self.architecture, self._suffix = ("compute_90a", "a") if for_hopper else (ARCHITECTURE, "")
        # Code pasted from a web page often has no-break spaces.
        text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\u00a0", " ")
        self.lines = text.split("\n")
        # nbgrader writes its Python stub into cells of any language.
        self.text = re.sub(rf"(?m)^[ \t]*(# {PLACEHOLDER}|raise NotImplementedError\(\))", r"// \1", text)
        self.code = without_comments(self.text)
        self.instances = [f"&{instance}"] if instance else []
        compiled = compile_cpp(self.text, self.architecture, self.instances)
        self.warnings, self.ptx = compiled.warnings, parse(compiled.image.decode())
        self.storage: dict[str, np.ndarray] = {}
        self.entries = {instance: compiled.lowered[0]} if instance else {}
        for entry in (f.name for f in self.ptx.functions.values() if f.is_kernel and not instance):
            if name := _source_name(entry):
                if name in self.entries:
                    raise CompileError(f"Two kernels are named {name}. Python needs a name for each.")
                self.entries[name] = entry

    @cached_property
    def unoptimised(self) -> Module:
        if cutlass.is_included(self.text):  # unoptimised, its templates are far too long to simulate
            return self.ptx
        return parse(compile_cpp(self.text, self.architecture, self.instances, optimise=False).image.decode())

    @cached_property
    def probes(self) -> dict[str, str]:
        expressions = [probe_expression(name) for name in self.entries]
        # The text's own macros, such as N, must not reach into the probe.
        macros = "".join(f"\n#undef {name}" for name in re.findall(r"#\s*define\s+(\w+)", self.code) if name in PROBE)
        text = self.text.rstrip() + macros + PROBE
        lowered = compile_cpp(text, self.architecture, expressions, names_only=True).lowered
        return dict(zip(self.entries, lowered, strict=True))

    @cached_property
    def on_gpu(self) -> Any:
        import cupy

        # Machine code, because a driver refuses PTX that is newer than itself.
        module = cupy.cuda.Module()
        module.load(self.assembled(device().compute_capability or ()).image)
        return module

    def assembled(self, capability: tuple[int, ...], report: bool = False) -> Compiled:
        architecture = "sm_{}{}".format(*capability) + self._suffix
        return compile_cpp(self.text, architecture, self.instances, report=report)

    def locate(self, file: str, line: int) -> Site | None:
        ours = file.endswith(FILE_NAME) and line <= len(self.lines)
        return Site(line, self.lines[line - 1]) if ours else None


def _source_name(entry: str) -> str | None:
    """`add` from `_Z3addPf`, `ns::add` from `_ZN2ns3addEPf`; None for a template's instance."""
    if not entry.startswith("_Z"):
        return entry
    rest, parts = entry[2:].removeprefix("N"), list[str]()
    while (size := re.match(r"L?(\d+)", rest)) and (not parts or entry.startswith("_ZN")):
        end = size.end() + int(size[1])
        parts.append(rest[size.end() : end])
        rest = rest[end:]
    return (
        None if rest.startswith("I") else "::".join(p for p in parts if not p.startswith(("_GLOBAL__N", "_INTERNAL")))
    )


class CppKernel:
    def __init__(self, module: CppModule, name: str) -> None:
        self.module, self.name, self.entry = module, name, module.entries[name]
        plain = re.escape(name.partition("<")[0].rpartition("::")[2])
        found = re.search(rf"__global__[^;{{]*?\b({plain})\s*\(([^;{{]*)\)\s*\{{", module.code)
        self._declaration = found[2] if found else ""
        line = module.code.count("\n", 0, found.start(1)) + 1 if found else None
        self.site = Site(line, module.lines[line - 1]) if line else Site()
        self.may_leave_unset = bool(re.search(BARE_DECLARATION, module.code))
        self._programs: dict[bool, tuple[Program, dict[str, Label]]] = {}

    @cached_property
    def _parameters(self) -> list[Parameter]:
        return parameters(self.module.probes[self.name], self._declaration)

    @cached_property
    def parameter_names(self) -> list[str]:
        return [parameter.name for parameter in self._parameters]

    @cached_property
    def read_only(self) -> set[str]:
        return {parameter.name for parameter in self._parameters if parameter.is_const}

    @cached_property
    def stub_line(self) -> int | None:
        """Learners often leave the placeholder in, so a stub is also a kernel that writes no result."""
        lines = enumerate(self.module.lines, 1)
        placeholders: Iterator[int] = (n for n, text in lines if PLACEHOLDER in text and n >= (self.site.line or 0))
        for instruction in self.module.ptx.functions[self.entry].body:
            private = {"shared", "local", "param"} & set(instruction.modifiers)
            stores = instruction.op in ("st", "atom", "red", "call") or "store" in instruction.modifiers
            if stores and not private:
                return None
        return next(placeholders, None)

    def convert(self, position: int, value: Any) -> Any:
        return self._parameters[position].convert(value)

    def _program(self, optimise: bool) -> tuple[Program, dict[str, Label]]:
        if optimise not in self._programs:
            module, ptx, storage = self.module, self.module.ptx, self.module.storage
            if not optimise:  # string literals, named with $, are numbered differently
                ptx, storage = (
                    module.unoptimised,
                    {name: data for name, data in storage.items() if "$" not in name},
                )
            program = Program(ptx, self.entry, module.locate, storage)
            labels = {v.name: cpp_label(v, module.code) for v in program.variables if v.space != "local"}
            self._programs[optimise] = program, labels
        return self._programs[optimise]

    def for_simulator(self, arguments: list[Any], optimise: bool) -> Simulated:
        program, labels = self._program(optimise)
        named = zip(self.parameter_names, arguments, strict=True)
        return Simulated(
            program, [Argument(n, a) if isinstance(a, np.ndarray) else a.tobytes() for n, a in named], labels
        )

    @cached_property
    def _native(self) -> tuple[Any, int, int, bool]:
        from cupy.cuda import driver

        function = self.module.on_gpu.get_function(self.entry)
        shared = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function.ptr)
        threads = driver.funcGetAttribute(driver.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.ptr)
        return function, shared, threads, "printf" in self.module.code

    def for_gpu(self, arguments: list[Any]) -> Native:
        function, shared, threads, prints = self._native
        values = tuple(np.array([a]) if isinstance(a, np.void) else a for a in arguments)

        def launch(geometry: Geometry, stream: Any) -> None:
            if shared + geometry.shared_bytes > device().shared_bytes_per_block:
                from cupy.cuda import driver

                limit = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.ptr, limit, geometry.shared_bytes)
            function(geometry.grid, geometry.block, values, geometry.shared_bytes, stream)

        return Native(launch, shared, threads, prints)

    def resources(self, capability: tuple[int, int]) -> Resources:
        report = self.module.assembled(capability, report=True).warnings
        ours = report.partition(f"entry function '{self.entry}'")[2].partition("entry function")[0]
        found = (re.search(rf"(\d+) {what}", ours) for what in ("registers", "bytes stack frame", "bytes smem"))
        return Resources(*(int(number[1]) if number else 0 for number in found))

    def variable(self, name: str, dtype: np.dtype) -> Any:
        sizes = {v.name: v.size or 0 for v in self.module.ptx.variables if v.space in ("global", "const")}
        if name not in sizes:
            raise KeyError(f"{self.name}'s source has no __constant__ or __device__ variable named {name}.")
        if not device().is_gpu:
            return SimArray(self._program(optimise=True)[0].storage[name].view(dtype))
        import cupy

        memory = cupy.cuda.UnownedMemory(self.module.on_gpu.get_global_var(name), sizes[name], self.module)
        return cupy.ndarray(sizes[name], np.uint8, cupy.cuda.MemoryPointer(memory, 0)).view(dtype)
