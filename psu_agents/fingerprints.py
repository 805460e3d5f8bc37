"""A hash of everything that a frozen predictor's predictions and state depend on.

Saved policies hold these hashes, so their inputs are part of the file format. A fingerprint is a
hash of the weights, followed by a hash of the settings. Policies of 0.1.0 and 0.2.0 hold only the
first part.
"""

import hashlib
import json
from functools import partial
from typing import Any

from psu_agents.config.settings import get_config_declarations
from psu_agents.core.scales import MEAN, MIN_RETURN, OFFSET, SAMPLE_COUNT, SLOPE, VARIANCE
from psu_agents.formats.description import describe_questions, describe_space
from psu_agents.formats.legacy.recent_scales import has_recent_scales
from psu_agents.inputs.encoder import MOMENTS_KEY
from psu_agents.predictor import Predictor
from psu_agents.snapshots import get_prediction_weights

_WEIGHTS_HASH_LENGTH = 12
_SETTINGS_HASH_LENGTH = 8


def compute_fingerprint(predictor: Predictor) -> str:
    spec = predictor.spec
    state = predictor.state_dict()
    config = spec.config
    head_scales = predictor.learner.scales
    weights = [values for _, values in sorted(get_prediction_weights(state).items())]
    if predictor.action_values:
        weights += predictor.action_values.prediction_arrays.values()
    weights_hash = _compute_hash(
        repr((config["name"], spec.questions.names)),
        [state[MOMENTS_KEY][:3], head_scales[[SAMPLE_COUNT, OFFSET, VARIANCE]], *weights],
    )[:_WEIGHTS_HASH_LENGTH]
    if has_recent_scales(config):  # agents of format 1 keep their fingerprint
        return weights_hash
    # A setting is hashed only if it differs from the value that older files imply, so that adding
    # one changes no saved fingerprint.
    settings = {
        name: config[name]
        for name, declaration in get_config_declarations(config).items()
        if declaration.affects_predictions and config[name] != declaration.implied
    }
    description = [
        settings,
        [feature.part.name for feature in predictor.state_layout.features],
        describe_space(spec.observation_space),
        describe_space(spec.action_space),
        describe_questions(spec.questions),
        {name: _describe_factory(getattr(spec.custom, name)) for name in spec.custom.keywords},
    ]
    scales = [head_scales[MEAN], head_scales[MIN_RETURN : SLOPE + 2]]
    settings_hash = _compute_hash(json.dumps(description, sort_keys=True), scales)
    return weights_hash + settings_hash[:_SETTINGS_HASH_LENGTH]


def is_same_fingerprint(first: str, second: str) -> bool:
    """Compare as many parts as both have."""
    return first.startswith(second) or second.startswith(first)


def _compute_hash(text: str, arrays: list[Any]) -> str:
    digest = hashlib.sha256(text.encode())
    for values in arrays:
        digest.update(values.tobytes())
    return digest.hexdigest()


def _describe_factory(factory: Any) -> Any:
    """Its name and plain arguments. A hash of its code would differ between versions of Python."""
    if isinstance(factory, partial):
        arguments = factory.keywords.items()
        plain = {name: value for name, value in arguments if isinstance(value, str | int | float)}
        return [_describe_factory(factory.func), plain]
    return getattr(factory, "__name__", type(factory).__name__)
