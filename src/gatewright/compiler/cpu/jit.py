"""Turns LLVM IR into functions that Python can call."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from gatewright.compiler.cache import cached
from gatewright.compiler.cpu.builder import Module
from gatewright.compiler.cpu.target import Target
from gatewright.compiler.cpu.threads import openmp
from gatewright.compiler.forks import compiling

_engines: dict[tuple[object, ...], Any] = {}


def load(
    identity: str, target: Target, write: Callable[[], Module], imports: Mapping[str, int]
) -> Callable[[str], int]:
    """Finds the addresses of a module's functions. `identity` must determine what `write` writes."""
    identity = repr((identity, target, llvmlite.__version__, sys.platform, bool(openmp())))
    with compiling:
        key = (identity, *imports.values())
        if key not in _engines:
            code = cached(identity, lambda: compile_object(write(), _machine(target)))
            for name, address in {**openmp(), **imports}.items():
                llvm.add_symbol(name, address)
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _engines[key] = engine
        return _engines[key].get_function_address


def compile_object(source: Module, machine: Any) -> bytes:
    module = llvm.parse_assembly(str(source))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The code is vectorised and unrolled already; LLVM's attempts would only cost time.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    if os.environ.get("GATEWRIGHT_SHOW_CODE"):
        sys.stderr.write(machine.emit_assembly(module.clone()))
    return machine.emit_object(module)


def _machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.Target.from_triple(llvm.get_process_triple())
    return triple.create_target_machine(cpu=target.processor, features=target.features, opt=2, jit=True)
