"""Calls between the learner's many small functions that are cheap to compile, and cheap to make.

Left to itself, Numba copies every array of a tuple at each call, and makes machine code for a function
again for each width of integer passed to it and at each level of callers above it.
"""

from collections.abc import Callable
from functools import cache, partial, update_wrapper
from typing import Any, cast

import numpy as np
from numba import types
from numba.core import cgutils, codegen, compiler, imputils
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from bhtpr.kernels.jit import allocating_kernel, kernel


class _LinkedLibrary(codegen.JITCodeLibrary):
    """Code that is optimised, and turned into machine code, only as part of the kernel that calls it."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def subroutine[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but compiled as a part of any kernel that calls it. Integer arguments become int64."""
    from_python = allocating_kernel if np.random.Generator in function.__annotations__.values() else kernel
    # Numba would recognise a bare dispatcher, and call it in its own way.
    handle = update_wrapper(partial(from_python(function)), function)

    @cache
    def compiled(arguments: tuple[Any, ...]) -> Any:
        flags: Any = compiler.Flags()
        target = cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model = False, "numpy"
        library = _LinkedLibrary(target.codegen(), function.__name__)
        return compiler.compile_extra(
            cpu_target.typing_context, target, function, arguments, None, flags, {}, library
        )

    class Signature(templates.AbstractTemplate):
        key = handle

        def generic(self, arguments: Any, keywords: Any) -> Any:
            widened = (types.int64 if isinstance(each, types.Integer) else each for each in arguments)
            return compiled(tuple(widened)).signature

    @lower_builtin(handle, types.VarArg(types.Any))
    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        callee = compiled(signature.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, signature, arguments)

    templates.infer_global(handle, types.Function(Signature))
    return cast(Function, handle)


def by_reference[Class: type](named_tuple: Class) -> Class:
    """Have kernels pass this named tuple to each other as a pointer. They can only read its fields."""
    typeof_impl.register(named_tuple, lambda value, c: _Reference(typeof_impl.dispatch(tuple)(value, c)))
    return named_tuple


class _Reference(types.Type):
    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"&{target}")


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@unbox(_Reference)
def _unbox(reference: _Reference, value: Any, call: Any) -> NativeValue:
    """The tuple stays on the stack until the kernel that Python called returns."""
    native = call.unbox(reference.target, value)

    def release() -> None:
        if native.cleanup is not None:
            native.cleanup()
        if call.context.enable_nrt:
            call.context.nrt.decref(call.builder, reference.target, native.value)

    return NativeValue(cgutils.alloca_once_value(call.builder, native.value), native.is_error, release)


@infer_getattr
class _FieldTypes(templates.AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:  # type: ignore[override]
        return reference.target[reference.target.fields.index(name)]


@lower_getattr_generic(_Reference)
def _field(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    index = reference.target.fields.index(name)
    field = builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that loops need not reload it
    return imputils.impl_ret_borrowed(context, builder, reference.target[index], field)
