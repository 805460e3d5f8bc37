"""What a predictor's predictions depend on: as a frozen copy, and as a torch module."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from psu_agents.config.settings import get_config_declarations
from psu_agents.core.layers import Weights
from psu_agents.core.saved_state import (
    State,
    WeightState,
    add_prefix,
    flatten_learner,
    strip_prefix,
    unflatten_learner,
)
from psu_agents.core.scales import SLOPE
from psu_agents.formats.legacy.exported_weights import upgrade_exported_weights
from psu_agents.inputs.decoder import describe_cumulants
from psu_agents.inputs.encoder import MOMENTS_KEY, OUTAGES_KEY
from psu_agents.kernels.prediction_stats import STEP_COUNT
from psu_agents.predictor import ACTION_VALUES_PREFIX, MONITOR_PREFIX, Predictor

if TYPE_CHECKING:
    from psu_agents.autograd.exported import ExportedNetwork

_BUFFER_PREFIX = "scales."
_SETTINGS_BYTES = 256  # a fixed length, since torch loads only buffers of equal shape


def get_prediction_weights(state: State) -> Weights:
    """Return the averaged weights if there are any, or else those that learn."""
    weights = unflatten_learner(state).weights
    return {name: weight.average_or_value for name, weight in weights.items()}


def count_weights(predictor: Predictor) -> int:
    count = predictor.architecture.weight_count
    if predictor.spec.custom.keywords:
        weights = get_prediction_weights(predictor.state_dict())
        count = sum(values.size for values in weights.values())
    return count + (predictor.action_values.spec.weight_count if predictor.action_values else 0)


def create_frozen_copy(predictor: Predictor) -> Predictor:
    """It keeps only the weights that predict, and no optimizer state."""
    state = predictor.state_dict()
    spec = predictor.spec
    weights = {name: WeightState(value) for name, value in get_prediction_weights(state).items()}
    learner = unflatten_learner(state)._replace(weights=weights, schedule=None, outages=None)
    copied = flatten_learner(learner) | {MOMENTS_KEY: state[MOMENTS_KEY]}
    copied |= add_prefix(MONITOR_PREFIX, strip_prefix(state, MONITOR_PREFIX))
    copied |= add_prefix(ACTION_VALUES_PREFIX, _get_value_arrays(predictor, state))
    config = spec.config | ({"averaging": 0.0} if "averaging" in spec.config else {})
    frozen = Predictor(spec._replace(config=config), predictor.identity, copied)
    frozen.learning = False
    return frozen


def export_network(predictor: Predictor) -> ExportedNetwork:
    from psu_agents.autograd.action_values.network import ActionValueNetwork
    from psu_agents.autograd.exported import ExportedNetwork

    state = predictor.state_dict()
    settings = json.dumps(_get_prediction_settings(predictor)).ljust(_SETTINGS_BYTES)
    values = predictor.action_values
    return ExportedNetwork(
        predictor.architecture,
        predictor.normalization.normalizer_type(predictor.heads),
        get_prediction_weights(state),
        _get_statistics(state) | {"settings": np.frombuffer(settings.encode(), np.uint8)},
        describe_cumulants(predictor.encoder),
        ActionValueNetwork(values.spec, _get_value_arrays(predictor, state)) if values else None,
    )


def load_weights(predictor: Predictor, state_dict: Mapping[str, Any]) -> None:
    """Validate and load what ``export_network`` gave. Missing statistics keep their values."""
    loaded = {
        name: np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        for name, values in state_dict.items()
    }
    if (encoded := loaded.pop(f"{_BUFFER_PREFIX}settings", None)) is None:
        settings, loaded = upgrade_exported_weights(loaded)
    else:
        settings = json.loads(encoded.astype(np.uint8).tobytes())
    _check_settings(predictor, settings)

    state = predictor.state_dict()
    statistics = {_BUFFER_PREFIX + name: array for name, array in _get_statistics(state).items()}
    has_statistics = not statistics.keys().isdisjoint(loaded)
    value_arrays = _get_value_arrays(predictor, state).items()
    statistics |= {f"{ACTION_VALUES_PREFIX}.{name}": array for name, array in value_arrays}
    loaded = statistics | loaded
    _check_arrays(get_prediction_weights(state) | statistics, loaded)

    learner = unflatten_learner(state)
    for name, weight in learner.weights.items():
        value = loaded[name].astype(weight.value.dtype)
        learner.weights[name] = weight._replace(value=value, average=value)
    step_count = predictor.monitor.step_count
    for key, array in statistics.items():
        array[:] = loaded[key]  # a view of ``state``
    strip_prefix(state, MONITOR_PREFIX)["counts"][STEP_COUNT] = step_count
    if has_statistics:  # the outage state belongs to the statistics that were replaced
        state[OUTAGES_KEY][:] = 0
        learner = learner._replace(outages=np.zeros_like(learner.outages))
    predictor.load_state_dict(state | flatten_learner(learner))


def _get_value_arrays(predictor: Predictor, state: State) -> State:
    """Return views of ``state``: what the action-value network's predictions depend on."""
    names = predictor.action_values.prediction_arrays if predictor.action_values else ()
    return {name: state[f"{ACTION_VALUES_PREFIX}/{name}"] for name in names}


def _get_statistics(state: State) -> State:
    """Return views of ``state``, under the names of an exported network's buffers."""
    scales = unflatten_learner(state).scales
    assert scales is not None
    views = {
        "inputs": state[MOMENTS_KEY],
        "heads": scales[:SLOPE],
        "autoregression": scales[SLOPE:],
    }
    return views | strip_prefix(state, MONITOR_PREFIX)


def _get_prediction_settings(predictor: Predictor) -> dict[str, Any]:
    config = predictor.spec.config
    declarations = get_config_declarations(config).items()
    settings = {
        name: config[name] for name, declared in declarations if declared.affects_predictions
    }
    if not (predictor.heads.is_autoregressive.any() or predictor.architecture.skip):
        settings["head_baseline"] = "constant"  # it affects none of these questions
    return {"scales": config["scales"]} | settings


def _check_settings(predictor: Predictor, exported_settings: dict[str, Any]) -> None:
    settings = _get_prediction_settings(predictor)
    for name, value in exported_settings.items():
        if settings.get(name, value) != value:
            raise ValueError(
                f"these weights were learned with {name}={value!r}, but this agent has "
                f"{name}={settings[name]!r}. Load them into an agent with {name}={value!r}."
            )


def _check_arrays(expected: State, actual: State) -> None:
    for name in sorted(expected.keys() | actual.keys()):
        shapes = [side[name].shape if name in side else "nothing" for side in (expected, actual)]
        if shapes[0] != shapes[1] or not np.isfinite(actual[name]).all():
            raise ValueError(
                f"for {name!r} this agent takes {shapes[0]}, finite, and got {shapes[1]}. "
                "Pass the state_dict() of an exported network with the same settings."
            )
