"""The kernels' calls to an ``ExternalCell``. Without one, Numba compiles them to nothing."""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from psu_agents.core.schedule import Schedule
from psu_agents.core.update_rule import UpdateRule
from psu_agents.kernels.optimizer import ParamGroup, apply_gradient
from psu_agents.kernels.simd.compiling import inline
from psu_agents.kernels.simd.dense import Layer
from psu_agents.kernels.simd.functions import Array


class ExternalCalls(NamedTuple):
    """The addresses of two Python functions of a timestep, which the streams keep alive."""

    forward: int
    backward: int
    gradients: Array  # [copy, position]


@intrinsic
def _call_python(_: Any, address: Any, number: Any) -> Any:
    """An exception in the function, such as KeyboardInterrupt, ends the kernel."""

    def emit_call(context: Any, builder: Any, signature: Any, values: Any) -> None:
        api = context.get_python_api(builder)
        gil_state = api.gil_ensure()
        argument = api.long_from_ssize_t(values[1])
        result = api.call_function_objargs(builder.inttoptr(values[0], api.pyobj), [argument])
        api.decref(argument)
        api.decref(result)
        api.gil_release(gil_state)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)

    return types.void(types.intp, types.intp), emit_call


@inline
def compute_external_state(calls: Any, t: int) -> None:
    if calls is not None:
        _call_python(calls.forward, t)


@inline
def backpropagate_external_cell(calls: Any, t: int) -> None:
    if calls is not None:
        _call_python(calls.backward, t)


@inline
def update_external_cell(
    calls: Any,
    layer: Layer,
    copy_index: int,
    rule: UpdateRule,
    schedule: Schedule,
    group: ParamGroup,
) -> bool:
    """Take one optimizer step on a copy of the cell. Return False if it is not external."""
    if calls is None:
        return False
    apply_gradient(layer, copy_index, calls.gradients[copy_index], rule, schedule, group)
    return True
