"""Refusing exports that would load and run, but give wrong answers."""

import re

from tfprep.errors import DataError, UsageError
from tfprep.exporter.plan.input_plan import InputPlan
from tfprep.images.normalize import Normalization
from tfprep.models.signature import ModelDescription

# The usual names of an input that switches dropout off, with the values that do so. The first match counts.
_SWITCHES = {"keep": (1,), "drop|rate|train|phase": (0,), "placeholder|prob": (0, 1)}


def refuse_randomness(model: ModelDescription, input_plan: InputPlan) -> None:
    """Refuse a model that draws random numbers, unless a constant such as `keep_prob=1` switches that off."""
    if model.randomness is None:
        return
    for name, value in input_plan.constants.items():
        if value.size == 1 and value.item() in _values_that_switch_off(name, value.dtype == bool):
            return
    raise DataError(f"{model.name}: {model.randomness}")


def _values_that_switch_off(name: str, is_bool: bool) -> tuple[int, ...]:
    if is_bool:
        return (False,)
    for pattern, values in _SWITCHES.items():
        if re.search(pattern, name, re.IGNORECASE):
            return values
    return ()


def refuse_rescaling_twice(model: ModelDescription, input_plan: InputPlan) -> None:
    """Refuse to divide the pixels, or to subtract their mean, for a model that starts by doing so itself."""
    for name, asked in input_plan.normalized.items():
        rescaling = model.rescalings.get(name)
        if rescaling is None:
            continue
        is_plain = asked == Normalization(bgr=asked.bgr)
        if rescaling.expects_bytes and not is_plain:
            preset = "none"
        elif rescaling.subtracts_mean and any(asked.mean):
            preset = "unit"
        else:
            continue
        raise UsageError(
            f"The model starts by rescaling its input ({rescaling}), and would get {asked}, so the pixels "
            f"would be rescaled twice. Give --normalize {preset}. If training did rescale twice, give "
            "--normalize none with its --mean and --std for pixels from 0 to 255."
        )
