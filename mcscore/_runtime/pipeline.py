"""Numba's compiler, cut down to what kernels need. It uses names that are private to Numba."""

import functools
from typing import Any

import numba
from llvmlite import binding
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import PassManager
from numba.core.registry import cpu_target
from numba.core.types import BaseNamedTuple, Dispatcher, unliteral

from .lowering import Lowering
from .reference import Reference

_PASSES = [
    *(untyped.TranslateByteCode, untyped.FixupArgs, untyped.IRProcessing, untyped.GenericRewrites),
    *(untyped.InlineInlinables, untyped.DeadBranchPrune, untyped.ReconstructSSA),
    *(typed.NopythonTypeInference, typed.PreLowerStripPhis, Lowering, typed.NoPythonBackend),
]


class _KernelLibrary(JITCodeLibrary):
    """Runs LLVM's optimiser once, where Numba runs it three times."""

    if numba.version_info.short >= (0, 62):  # older versions drive LLVM in another way

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = str(self._codegen.target_data)
            passes = binding.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, self._pass_builder())

        def _optimize_final_module(self) -> None:
            builder = self._pass_builder()
            builder.getModulePassManager().run(self._final_module, builder)

        def _pass_builder(self) -> Any:
            return self._codegen._pass_builder(opt=2)  # level 3 copies loops, for no gain here


class _StepLibrary(_KernelLibrary):
    """Steps never run alone, so their optimisation and machine code are left to their kernels."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = binding.Linkage.available_externally


@functools.cache
def _resolve_operator(function: Any, *arguments: Any) -> Any:
    return cpu_target.typing_context.resolve_function_type(function, arguments, {})


def _resolve(function: Any, arguments: Any, keywords: Any) -> Any:
    """Type a call. Numba tries an operator's many overloads at each use, so remember those."""
    if getattr(getattr(function, "typing_key", function), "__module__", "") == "_operator":
        return _resolve_operator(function, *arguments)
    if isinstance(function, Dispatcher):  # or a step compiles again for each constant
        arguments = tuple(map(unliteral, arguments))
    return cpu_target.typing_context.resolve_function_type(function, arguments, keywords)


class _Typing:
    """Numba's typing context, which other code shares, with that way to type a call."""

    resolve_function_type = staticmethod(_resolve)

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.typing_context, name)


class Pipeline(Compiler):
    """Compiles a kernel or a step."""

    def define_pipelines(self) -> list[Any]:
        state, passes = self.state, PassManager("mcscore")
        library = _StepLibrary if state.flags.no_cpython_wrapper else _KernelLibrary
        state.library = library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        state.typingctx = _Typing()
        arguments = zip(state.func_id.arg_names, state.args, strict=True)
        state.locals = {
            name: Reference(k) for name, k in arguments if isinstance(k, BaseNamedTuple)
        }
        for each in _PASSES:
            passes.add_pass(each)
        passes.finalize()
        return [passes]
