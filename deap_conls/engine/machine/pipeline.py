"""Numba's compiler, without the steps that only cost the kernels time."""

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import PassManager

# No kernel has closures, `with`, expressions of whole arrays or loops over mixed tuples.
_IDLE_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.LiteralUnroll,
    typed_passes.NopythonRewrites,
)


class _Library(JITCodeLibrary):
    def _optimize_functions(self, ll_module: object) -> None:
        """The passes over the whole module do all of this again."""


class LeanCompiler(CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        pipeline = DefaultPassBuilder.define_nopython_pipeline(state)
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        pipeline.finalize()
        return [pipeline]
