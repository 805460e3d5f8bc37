"""Compiles a kernel as one LLVM module, from the unoptimized IR of the functions that it calls.

Numba would optimize each function and generate its machine code, again at every level of the call
tree. This module rests on Numba's internals, which is why ``setup.cfg`` bounds its version.
"""

from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, DefaultPassBuilder

from psu_agents.kernels.simd.caching import get_target

_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.RewriteDynamicRaises,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    untyped_passes.LiteralPropagationSubPipelinePass,
    typed_passes.NopythonRewrites,
)
"""For features of Numba that no kernel uses."""


class _Library(JITCodeLibrary):
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        """The kernel's module is optimized as a whole."""


class _FunctionLibrary(_Library):
    """It holds one function's IR, and has no machine code."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, environment: None)

    @property
    def callees(self) -> list[Any]:
        return list(dict.fromkeys(self._linking_libraries))

    def clone_module(self) -> Any:
        return self._final_module.clone()

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """For a caller that Numba compiles in its own way."""
        return _link_libraries([self])


class _KernelLibrary(_Library):
    def finalize(self) -> None:
        if self._linking_libraries:
            self._final_module.link_in(_link_libraries(self._linking_libraries))
        self._linking_libraries = []
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Numba runs this pipeline twice, to prune reference counts that kernels do not have."""
        triple, cpu_name, features = get_target()
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu_name, features, opt=3)
        options = llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(self._final_module, builder)


def _link_libraries(libraries: list[Any]) -> Any:
    """Return one module of ``libraries`` and all that they call, each linked once."""
    callees = list(dict.fromkeys(libraries))
    modules = []
    for library in callees:  # the list grows
        if isinstance(library, _FunctionLibrary):
            modules.append(library.clone_module())
            callees += [callee for callee in library.callees if callee not in callees]
        else:  # one of Numba's own functions, which has linked its callees
            modules.append(llvm.parse_assembly(library.get_llvm_str()))
    module = _link_modules(modules)
    for function in module.functions:
        if not function.is_declaration and function.linkage == llvm.Linkage.external:
            function.linkage = "linkonce_odr"  # it may be dropped once it is inlined
    return module


def _link_modules(modules: list[Any]) -> Any:
    """Link them in pairs, because each link scans all of its target."""
    if len(modules) == 1:
        return modules[0]
    target = _link_modules(modules[::2])
    source = _link_modules(modules[1::2])
    target.link_in(source)
    return target


class FunctionCompiler(Compiler):
    """The ``pipeline_class`` of functions that only kernels call."""

    library_type: type[_Library] = _FunctionLibrary

    def define_pipelines(self) -> list[Any]:
        state = self.state
        state.library = self.library_type(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _UNUSED_PASSES]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(FunctionCompiler):
    library_type = _KernelLibrary
