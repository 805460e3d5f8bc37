"""The built-in memory modules, by their value of the setting ``memory_module``.

Each is a ``MemorySpec`` that is constructed from ``(MemoryInputs, memory_size, settings)``, where
``settings`` is an instance of its attribute ``settings_type``.
"""

from typing import Any

from psu_agents.core.memory.filter_bank import FilterBankSpec

MEMORY_MODULES: dict[str, Any] = {"filter-bank": FilterBankSpec}

DEFAULT_MEMORY_MODULE = "filter-bank"
CUSTOM_MEMORY_MODULE = "custom"
"""The value of ``memory_module`` in an agent that was made with ``memory=``."""
