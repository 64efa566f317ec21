"""Compiles steps only for linking into kernels.

Numba optimises every function and makes machine code for it, then does both again in each caller.
Steps are never run alone, and leaving that to their kernels halves the time to compile.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _StepLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = binding.Linkage.available_externally


class StepCompiler(Compiler):
    """Numba's own pipeline, with that library."""

    def compile_extra(self, function: Any) -> Any:
        # These are private to Numba. Without them, compiling is only slower.
        if hasattr(JITCodeLibrary, "_get_module_for_linking"):
            self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
