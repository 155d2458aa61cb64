"""The words that may follow a number: scales, units with exact sizes, and the names of things."""

import re
from dataclasses import dataclass
from fractions import Fraction

SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
CURRENCIES = "$€£¥₹"

# What is measured: each size, with its spellings.
_TABLE = {
    "length": {
        "1/1000": "mm millimeter millimetre",
        "1/100": "cm centimeter centimetre",
        "1": "m meter metre",
        "1000": "km kilometer kilometre",
        "0.0254": "in inch inches",
        "0.3048": "ft foot feet",
        "0.9144": "yd yard",
        "1609.344": "mi mile",
    },
    "mass": {
        "1/1000": "mg milligram",
        "1": "g gram",
        "1000": "kg kilogram kilo",
        "453.59237": "lb pound",
        "28.349523125": "oz ounce",
    },
    "time": {
        "1/1000": "ms millisecond",
        "1": "s sec second",
        "60": "min minute",
        "3600": "h hr hour",
        "86400": "day",
        "604800": "week",
    },
    "year": {"1/12": "month", "1": "yr year"},
    "volume": {"1/1000": "ml mL milliliter millilitre", "1": "L l liter litre"},
    "$": {"1": "$ dollar USD usd", "1/100": "¢ cent"},
    "€": {"1": "€ euro EUR"},
    "£": {"1": "£ GBP"},
    "¥": {"1": "¥ yen"},
    "₹": {"1": "₹ rupee"},
    "°": {"1": "° deg degree"},
    "radian": {"1": "rad radian"},
    "%": {"1": "% percent"},
    "celsius": {"1": "°C celsius"},
    "fahrenheit": {"1": "°F fahrenheit"},
    "unit": {"1": "unit"},
    **{
        name: {"1": f"{letter} {name}"}
        for letter, name in {"N": "newton", "J": "joule", "W": "watt", "V": "volt", "K": "kelvin"}.items()
    },
    "hertz": {"1": "Hz hertz"},
}
_SIZES = {
    spelling: (measure, Fraction(size))
    for measure, sizes in _TABLE.items()
    for size, spellings in sizes.items()
    for spelling in spellings.split()
}
_SHORTHAND = [
    (r"\bmph\b", "mi / h"),
    (r"\b(?:kph|kmh)\b", "km / h"),
    (r"\bper cent\b", "%"),
    (r"\b(?:per|an?|each|every)\b(?= \w)", "/"),
    (r"(?:°|\bdegrees?) (?:C|[Cc]elsius)\b", "°C"),
    (r"(?:°|\bdegrees?) (?:F|[Ff]ahrenheit)\b", "°F"),
    (r"\b(?:square|sq) (\w+)", r"\1 ^ 2"),
    (r"\b(?:cubic|cu) (\w+)", r"\1 ^ 3"),
    (r"(\w+) squared\b", r"\1 ^ 2"),
    (r"(\w+) cubed\b", r"\1 ^ 3"),
    (r"(?<=\w) (?:in total|in all|total|altogether|left|each|long|tall|old|wide|apiece)$", ""),
]
# After a number, these change it or take it back.
CHANGES_VALUE = re.compile(
    r"\b(?:or|and|but|not|no|if|unless|to|plus|minus|over|divided|multiplied|squared|cubed|factorial|power|root|mod"
    r"|modulo|choose|point|than|less|below|under|above|least|most|max|min(?:imum)|maximum|negative|ish|odd|approx\w*"
    r"|about|roughly|maybe|perhaps|probably|possibly|wrong|incorrect|is|was|isn|give|take|doubled|tripled|halved|twice"
    r"|half|halves|thirds?|(?:four|fif|six|seven|eigh|nin|ten|twelf|hundred|thousand|million)ths?|lakhs?|crores?|grand"
    r"|(?:dozen|hundred|thousand|\w+illion)s?|tens|bn|mn|mil|pi|tau|one|two|three|four|five|six|seven|eight|nine|ten"
    r"|binary|base|hex|octal|repeating|recurring|something|guess|think|tops)\b"
)
_UNFINISHED = re.compile(r"\b(?:the|a|an|of|in|on|at|by|for|with|from|times|per|because|since|so|then|that|which)$")


@dataclass(frozen=True)
class Unit:
    # Such as "length/time". For the name of a thing, that name.
    measure: str
    size: Fraction = Fraction(1)
    is_known: bool = True


PERCENT = Unit("%")
DEGREES = Unit("°")


def known(spelling: str) -> tuple[str, Fraction] | None:
    lowered = spelling.lower() if len(spelling) > 3 else spelling
    return _SIZES.get(lowered) or (_SIZES.get(lowered.removesuffix("s")) if len(spelling) > 2 else None)


def unit_of(parts: list[str]) -> Unit | None:
    """None if these words are anything but a unit or the name of what is counted."""
    text = " ".join(parts)
    for pattern, replacement in _SHORTHAND:
        text = re.sub(pattern, replacement, text)
    measures, size = [], Fraction(1)
    for number, part in enumerate(text.split(" / ")):
        name, _, power = part.partition(" ^ ")
        if power not in ("", "2", "3"):
            return None
        if found := known(name):
            size *= found[1] ** (int(power or 1) * (-1 if number else 1))
            measures.append(found[0] + power)
        elif not (other := _other(name)) or power:
            return None
        elif number:
            measures.append(other.measure)
        else:
            return other if " / " not in text or other.is_known else Unit(text, is_known=False)
    return Unit("/".join(measures), size)


def _other(name: str) -> Unit | None:
    first, _, rest = name.partition(" ")
    found = known(first)
    if CHANGES_VALUE.search(rest if found else name) or (name != "times" and _UNFINISHED.search(name)):
        return None
    if not re.fullmatch(r"(?:\w{2,}(?: [a-z]{2,}){0,3})?", rest if found else name) or re.search(r"\d", name):
        return None
    if found:  # As in "5 kg of rice".
        return None if any(known(each) for each in rest.split() if each != "in") else Unit(*found)
    # A capital suggests a name or a date, such as "4 July".
    return Unit(re.sub(r"e?s\b", "", name), is_known=False) if len(name) > 2 and name[0].islower() else None
