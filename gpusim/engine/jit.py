"""From LLVM's text to machine code for this processor."""

import ctypes
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from pathlib import Path
from typing import Any

from ..cache import key_of, load, stamp, store

Function = ctypes.CFUNCTYPE(None, ctypes.c_int64)
LONG_LINES = 10_000
ROUGH_SLICES = 4
ROUGH, GOOD = 0, 1  # levels of optimisation


class HostCode:
    """It is compiled in another thread, so that the interpreter can run meanwhile and the stop button need not wait.

    A long text is first compiled roughly, which is ten times as quick. It gets better code once it has proved to be
    used for long, and runs on the rough code until that is ready.
    """

    def __init__(self, text: str, name: str) -> None:
        self._text, self._name, self._uses = text, name, count()
        self._is_long, self._builds = text.count("\n") > LONG_LINES, list[Future[tuple[int, Any]]]()
        self._start(ROUGH if self._is_long else GOOD)

    def _start(self, level: int) -> None:
        compiler = ThreadPoolExecutor(1)
        self._builds.append(compiler.submit(_compile, self._text, self._name, level))
        compiler.shutdown(wait=False)

    @property
    def address(self) -> int:
        """It is asked for anew for each slice of work."""
        if self._is_long and next(self._uses) == ROUGH_SLICES:
            self._start(GOOD)
        latest = self._builds[-1]
        return (latest if latest.done() else self._builds[0]).result()[0]


def _compile(text: str, name: str, level: int) -> tuple[int, Any]:
    """The function's address, and what must be kept for it to stay there."""
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(*processor, level, jit=True)
    compiler = llvmlite.__version__, stamp(llvm.__file__), Path(__file__).read_bytes()
    inputs = key_of("llvm", compiler, machine.triple, processor, text)
    if (entry := load(key_of(inputs, GOOD)) or load(key_of(inputs, level))) is None:
        store(key_of(inputs, level), entry := {"object": _object_code(text, machine)})
    owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    owner.add_object_file(llvm.ObjectFileRef.from_data(entry["object"]))
    owner.finalize_object()
    return owner.get_function_address(name), owner


def _object_code(text: str, machine: Any) -> bytes:
    import llvmlite.binding as llvm

    module = llvm.parse_assembly(text)  # in the global context: the garbage collector could free our own too soon
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # NVIDIA's compiler has already done the costly optimisations.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))
