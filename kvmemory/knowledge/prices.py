"""What tokens cost: the user's own prices, or else those that come with genai-prices. Nothing is fetched."""

import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ..domain.bills import LOCAL
from ..domain.errors import InputError

# For a million tokens, by "input", "cached" and "output". Either those for any model, or those of each by its name.
GivenPrices = Mapping[str, float] | Mapping[str, Mapping[str, float]]

_MILLION = 1_000_000
# Some prices rise with a prompt's length, so they are asked for a short one.
_SAMPLE = 1_000
_RELEASE = re.compile(r"[-@](?:[0-9]{4}[-0-9]*|latest)$")
_ADVICE = "Give prices for a million tokens, such as {'gpt-4o': {'input': 2.5, 'cached': 1.25, 'output': 10}}."


class Prices:
    def __init__(self, given: GivenPrices | None) -> None:
        if not isinstance(given, Mapping | None):
            raise InputError(f"prices is {reprlib.repr(given)}. {_ADVICE}")
        is_for_any = given and not all(isinstance(value, Mapping) for value in given.values())
        by_model: Mapping[str, Any] = {"": given} if is_for_any else given or {}
        self._own = {str(model): _checked(rates) for model, rates in by_model.items()}

    def of(self, model: str, day: str) -> Mapping[str, float] | None:
        """For one token of each kind. A given name also stands for that with a date after it."""
        for name in model, _RELEASE.sub("", model), "":
            if name in self._own:
                return self._own[name]
        return {} if model == LOCAL else _listed(model, day)


def _checked(rates: Mapping[str, Any]) -> dict[str, float]:
    is_sound = all(type(rate) in (int, float) and 0 <= rate < 10**12 for rate in rates.values())
    if not is_sound or not {"input", "output"} <= rates.keys() <= {"input", "cached", "output"}:
        raise InputError(f"A price is {reprlib.repr(rates)}. {_ADVICE}")
    return {kind: rate / _MILLION for kind, rate in {"cached": rates["input"], **rates}.items()}


def _listed(model: str, day: str) -> dict[str, float] | None:
    from genai_prices import Usage, calc_price

    samples = {
        "input": Usage(input_tokens=_SAMPLE),
        "cached": Usage(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE),
        "output": Usage(output_tokens=_SAMPLE),
    }
    noon = datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC)
    for name in dict.fromkeys([model, model.rpartition("/")[2]]):  # Gateways put the provider first.
        with suppress(LookupError):
            return {
                kind: float(calc_price(usage, name, genai_request_timestamp=noon).total_price) / _SAMPLE
                for kind, usage in samples.items()
            }
    return None
