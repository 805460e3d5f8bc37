"""The classes that keep a predictor's running statistics. Agents of format 1 have other ones."""

from typing import NamedTuple

from psu_agents.core.target_normalizer import TargetNormalizer
from psu_agents.kernels.input_standardizer import InputStandardizer
from psu_agents.kernels.target_normalizer import NormalizerKernel
from psu_agents.monitor import PredictionMonitor


class NormalizationScheme(NamedTuple):
    standardizer_type: type[InputStandardizer] = InputStandardizer
    normalizer_type: type[TargetNormalizer] = TargetNormalizer
    normalizer_kernel_type: type[NormalizerKernel] = NormalizerKernel
    monitor_type: type[PredictionMonitor] = PredictionMonitor
    standardizes_unit_box: bool = True  # once an entry in Box(0, 1) is neither 0 nor 1


DEFAULT_NORMALIZATION = NormalizationScheme()
