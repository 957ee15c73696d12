"""The decorators that compile a function, and the cache that keeps the result.

Numba would copy a callee into each of its callers, and optimize it again there, at every level.
Here a kernel reaches another through a cell that holds its address, so each is compiled once and
in any order. That also lets several processes share the first compilation.
"""

import ctypes
import hashlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.cpu import CPUContext
from numba.core.typing import Signature
from numba.core.typing.templates import infer_global, make_concrete_template
from numba.extending import lower_builtin

from ...runtime.garbage import rare_collections
from .pipeline import LeanCompiler
from .references import by_reference
from .signatures import signature_of

if getattr(numba.config, "DISABLE_JIT", False):
    raise ImportError(
        "deap_conls needs Numba's compiler, since its kernels have no plain Python form. Unset NUMBA_DISABLE_JIT."
    )

P = ParamSpec("P")
R = TypeVar("R")
_MOST_PROCESSES = 3
_PACKAGE = Path(__file__).parents[2]
_SOURCES = [*sorted(_PACKAGE.glob("engine/**/*.py")), *_PACKAGE.glob("trees/encoding.py")]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


def _njit(function: Callable[..., object], **options: bool) -> Any:
    """Numba's stubs lack these options, and the parts of a dispatcher that are used here."""
    return cast(Any, numba.njit)(
        function, pipeline_class=LeanCompiler, error_model="numpy", no_cfunc_wrapper=True, **options
    )


class Kernel:
    """One compiled function, and the cell through which the others call it."""

    def __init__(self, function: Callable[..., object], **options: bool) -> None:
        self.signature = signature_of(function)
        if options.get("no_cpython_wrapper"):
            self.signature = self.signature.return_type(*map(by_reference, self.signature.args))
        self.symbol = f"{function.__module__}.{function.__name__}"
        self.cell = ctypes.c_void_p()
        binding.add_symbol(self.symbol, ctypes.addressof(self.cell))
        # The name is the cache's key. Numba's own stamp is of one file, and misses what that calls into.
        function.__qualname__ += f"_{_DIGEST}"
        self.dispatcher = _njit(function, nogil=True, **options)
        self.cached = False
        # Without a folder to write to, Numba refuses to cache, and every process compiles anew.
        with suppress(RuntimeError):
            self.dispatcher.enable_caching()
            self.cached = True

    def load(self) -> bool:
        """Returns whether it had to be compiled."""
        try:
            self.dispatcher.compile(self.signature)
        except (EOFError, pickle.UnpicklingError):
            # A crash or a full disk has cut a file of the cache short. `recompile` empties the cache's index.
            self.dispatcher.recompile()
            self.dispatcher.compile(self.signature)
        compiled = self.dispatcher.overloads[self.signature.args]
        self.cell.value = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        return bool(self.dispatcher.stats.cache_misses)

    def emit_call(
        self, context: CPUContext, builder: ir.IRBuilder, _: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        convention = context.call_conv
        result_type = self.signature.return_type
        argument_types = self.signature.args
        pointer = convention.get_function_type(result_type, argument_types).as_pointer()
        cell = builder.module.globals.get(self.symbol) or ir.GlobalVariable(
            builder.module, pointer, self.symbol
        )
        status, result = convention.call_function(
            builder, builder.load(cell), result_type, argument_types, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result


KERNELS: list[Kernel] = []
_waiting: list[Kernel] = []
_lock = threading.Lock()


def _compiled(function: Callable[P, R], **options: bool) -> Callable[P, R]:
    compiled = Kernel(function, **options)
    KERNELS.append(compiled)
    _waiting.append(compiled)

    @wraps(function)
    def call(*arguments: object) -> object:
        if _waiting:
            load_kernels()
        return compiled.dispatcher(*arguments)

    infer_global(call, types.Function(make_concrete_template(compiled.symbol, call, [compiled.signature])))
    lower_builtin(call, *compiled.signature.args)(partial(Kernel.emit_call, compiled))
    return cast(Callable[P, R], call)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compiled for its annotated types, and cached until any of the engine's source changes."""
    return _compiled(function)


def subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that only other kernels call, and that allocates nothing, so it counts no references.

    It takes named tuples by reference, and so cannot unpack them.
    """
    return _compiled(function, no_cpython_wrapper=True, _nrt=False)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For small functions that LLVM should merge into the kernels that call them."""
    dispatcher = _njit(function, forceinline=True, no_cpython_wrapper=True)
    # Numba would compile it anew for each constant that it is called with.
    template_for = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template_for(list(map(types.unliteral, kinds)), named)
    return cast(Callable[P, R], dispatcher)


def load_kernels() -> float:
    """Makes every imported kernel ready. Returns the seconds that this took, if any was compiled."""
    started = time.monotonic()
    compiling = False
    with _lock, rare_collections(), ExitStack() as stack:
        while _waiting:
            if _waiting[0].load() and not compiling:
                compiling = True
                print("deap_conls is compiling its kernels for this processor.", file=sys.stderr)
                # In a frozen application, the executable is the application itself and not Python.
                if _waiting[0].cached and not getattr(sys, "frozen", False):
                    stack.enter_context(_compiling_on_other_cores())
            del _waiting[0]
    return time.monotonic() - started if compiling else 0.0


@contextmanager
def _compiling_on_other_cores() -> Iterator[None]:
    """Processes on the other cores, which fill the cache from other places in the list."""
    from joblib import cpu_count

    count = min(_MOST_PROCESSES, cpu_count() - 1)
    processes = []
    command = [sys.executable, "-P", "-m", f"{_PACKAGE.name}.engine.precompile"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (_PACKAGE.parent, *sys.path)))}
    quiet = subprocess.DEVNULL
    try:
        for place in range(count):
            with suppress(OSError):
                share = str(1 - place / count)
                processes.append(
                    subprocess.Popen(
                        [*command, share], env=environment, stdin=quiet, stdout=quiet, stderr=quiet
                    )
                )
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()
