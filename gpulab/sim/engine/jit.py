"""From LLVM's text to machine code for this processor."""

import ctypes
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

Function = ctypes.CFUNCTYPE(None, ctypes.c_int64)


class MachineCode(NamedTuple):
    address: int
    owner: Any  # the code lasts as long as this does


def compile_soon(text: str, name: str) -> Future[MachineCode]:
    """In another thread, so that the interpreter can run meanwhile, and the stop button need not wait for LLVM."""
    compiler = ThreadPoolExecutor(1)
    future = compiler.submit(_compile, text, name)
    compiler.shutdown(wait=False)
    return future


def _compile(text: str, name: str) -> MachineCode:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features, 1, jit=True)
    module = llvm.parse_assembly(text)  # in the global context: the garbage collector could free our own too soon
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # NVIDIA's compiler has already done the costly optimisations.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    owner = llvm.create_mcjit_compiler(module, machine)
    owner.finalize_object()
    return MachineCode(owner.get_function_address(name), owner)
