"""The learners compiled by Numba. Kernels validate nothing: their callers check shapes and indices.

Importing this package makes the small functions of ``core`` callable from kernels, where they run
on SIMD vectors instead of arrays.
"""

from inspect import getmembers, isfunction

from psu_agents.core import branches, elementwise, moments, outages, scales, schedule
from psu_agents.kernels.simd import lanes
from psu_agents.kernels.simd.compiling import inline, register_overload
from ringcompass_envs.questions import compute_td_target
from ringcompass_envs.terms import add_feature, is_invalid_discount

for _name, _function in getmembers(elementwise, isfunction):
    if _function.__module__ == elementwise.__name__:
        register_overload(_function, getattr(lanes, _name))

for _module in (branches, moments, outages, scales, schedule):
    for _, _function in getmembers(_module, isfunction):
        if _function.__module__ == _module.__name__:
            inline(_function)

for _env_function in (compute_td_target, add_feature, is_invalid_discount):
    inline(_env_function)
