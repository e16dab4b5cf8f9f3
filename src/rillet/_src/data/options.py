"""`Options` tune how TensorFlow runs a pipeline. Here they are kept and merged, and only a strategy reads one."""

from __future__ import annotations

import enum
from typing import Any, ClassVar


class AutoShardPolicy(enum.IntEnum):
    OFF = -1
    AUTO = 0
    FILE = 1
    DATA = 2
    HINT = 3


class ExternalStatePolicy(enum.Enum):
    WARN = 0
    IGNORE = 1
    FAIL = 2


class AutotuneAlgorithm(enum.Enum):
    DEFAULT = 0
    HILL_CLIMB = 1
    GRADIENT_DESCENT = 2
    MAX_PARALLELISM = 3
    STAGE_BASED = 4


class _Settings:
    _names: ClassVar[str]
    _defaults: ClassVar[dict[str, Any]] = {}
    _groups: ClassVar[dict[str, type]] = {}
    _aliases: ClassVar[dict[str, str]] = {}
    _known: ClassVar[dict[str, str]]

    def __init_subclass__(cls) -> None:
        cls._known = {name: name for name in (*cls._names.split(), *cls._defaults, *cls._groups)} | cls._aliases

    def _checked(self, name: str) -> str:
        if name not in self._known:
            raise AttributeError(f"{type(self).__name__} has no option {name!r}.")
        return self._known[name]

    def __getattr__(self, name: str) -> Any:
        name = self._checked(name)
        if name in self._groups and name not in vars(self):
            vars(self)[name] = self._groups[name]()
        return vars(self).get(name, self._defaults.get(name))

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)[self._checked(name)] = value

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and all(getattr(self, name) == getattr(other, name) for name in self._known)

    def merge(self, options: Any) -> Any:
        """A copy, with whatever is set in `options` taking precedence."""
        if type(options) is not type(self):
            raise TypeError(f"{type(self).__name__} are required, but got {options!r}.")
        return type(self)()._update(self)._update(options)

    def _update(self, options: Any) -> Any:
        own = vars(self)
        for name, value in vars(options).items():
            if value is not None:
                own[name] = (own.get(name) or self._groups[name]())._update(value) if name in self._groups else value
        return self


class AutotuneOptions(_Settings):
    _names = "enabled cpu_budget ram_budget autotune_algorithm initial_parallelism min_parallelism"


class DistributeOptions(_Settings):
    _names = "num_devices"
    _defaults = {"auto_shard_policy": AutoShardPolicy.AUTO}


class OptimizationOptions(_Settings):
    _names = """apply_default_optimizations filter_fusion filter_parallelization inject_prefetch map_and_batch_fusion
    map_and_filter_fusion map_fusion map_parallelization noop_elimination parallel_batch seq_interleave_prefetch
    shuffle_and_repeat_fusion"""


class ThreadingOptions(_Settings):
    _names = "max_intra_op_parallelism private_threadpool_size"


class Options(_Settings):
    _names = """dataset_name deterministic experimental_external_state_policy experimental_slack
    experimental_symbolic_checkpoint experimental_warm_start framework_type"""
    _aliases = {"experimental_deterministic": "deterministic", "experimental_threading": "threading"}
    _groups = {
        "autotune": AutotuneOptions,
        "experimental_distribute": DistributeOptions,
        "experimental_optimization": OptimizationOptions,
        "threading": ThreadingOptions,
    }
