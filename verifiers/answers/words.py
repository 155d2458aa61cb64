"""The words that are understood around an answer. Amid any others, it is not taken at its word."""

import re
from functools import cached_property, lru_cache

from .expressions import FUNCTIONS
from .units import known


def phrases(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w\\])(?:{pattern})(?!\w)", re.IGNORECASE)


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return re.sub(r"(?<=...)(?:ing|ed|e?s|e)$", "", word.lower())


def _stems(text: str) -> set[str]:
    return set(map(_stem, re.findall(r"[a-z]{1,40}", text)))


# None of these denies a value or puts it off.
_PLAIN = _stems("""
    the a an this that these those there it its he she they we you his her him their them our your both each all every
    is are was were be been will must has have had does did can get got give gave make made take took need equal come
    of in on at for to with by from per after and as out up so thus hence therefore finally then now altogether overall
    exactly just only still also currently together more left remain answer result total sum product difference quotient
    remainder value number count amount solution root output final cost pay paid spend spent earn save buy bought sell
    sold leave use weigh mean add plus minus times multiply multiplied divide subtract yield old long ago money sure
    return find combine such which who way possible different distinct positive integer minimum maximum satisfy see
    one two three four five six seven eight nine ten largest smallest conclude conclusion since because when indeed keep
    tool according calculate calculator calculation compute
""")
# Other languages have the words that are taken out.
_ENGLISH = _PLAIN - _stems("a an as in on per also was will come plus minus total final ten")
_ENGLISH |= _stems(
    "where what how why but not than see let note check here thanks done about into first next step desired shown"
)
_WORD = re.compile(r"(?<![\w\\+*/^-])(?<!begin\{)(?<!end\{)[^\W\d_]{2,}+(?! ?[=+^_]|\()|[\u0900-\u1fff\u3040-\ud7af]")
_SYMBOLS = re.compile(r"[A-Z]{2,4}|(?!by|why)[^aeiouAEIOU\x80-\uffff]+")

HEDGE = phrases(
    r"maybe|perhaps|probably|possibly|presumably|supposedly|allegedly|tentative\w*|hunch|placeholder|no idea|doubt\w*"
    r"|guess(?:ing)?(?! and check)|unsure|uncertain|(?:not|\w+n't) (?:\w+ )?(?:sure|certain|confident)"
    r"|I (?:\w+ )?(?:do not|don't|can't|cannot|couldn't|could not|am unable)"
)
WRONG = phrases(
    r"(?:(?:that|this|it|which)(?:'s| is| was) )?(?:wrong|incorrect|false|nonsense)|(?<!common )(?:mistaken?|error)"
    r"|wait(?! for| until)|oops|sorry|second thoughts?|correction|hold on|scratch that|forgot|overlooked"
    r"|mis(?:read|count|calculat)\w*|re-?(?:do|comput|calculat|consider)\w*"
)
NEGATION = phrases(r"not|no|never|cannot|\w+n't|n(?:obody|one|othing|either|or)|hardly|unless|except|instead|rather")
# In another language a box must follow one of these, which lead to a result, and have none of the next near it.
FOREIGN_LEAD = re.compile(
    r"(?:\b(?:ist|sind|lautet|beträgt|gibt|ergibt|also|antwort|est|sont|vaut|y a|donc|réponse|es|son|hay|tanto|é|são"
    r"|respuesta|portanto|resposta|è|sono|quindi|risposta|antwoord|är|svar|wynosi|odpowiedź|cevap|adalah|là|ответ"
    r"|равен|равно|будет|составляет|итак)|[是为為有得は은는]|答案|所以|因此|等于)\W*(?:[a-z] ?=\W*)?$",
    re.IGNORECASE,
)
# After one of these, what the lead says is only supposed or reported.
FOREIGN_CLAUSE = re.compile(
    r"\b(?:dass|daß|ob|wenn|falls|que|qu|si|che|se|dat|als|att|że|eğer|jika|что|если|ли)\b|如果|假如|假设|若|もし",
    re.IGNORECASE,
)
FOREIGN_DENIAL = re.compile(
    r"(?<![\w\\-])(?:nicht|nie(?:mals|mand)?|kein\w*|nein|falsch\w*|vielleicht|pas|jamais|faux|fausse|mauvaise|peut"
    r"|non(?! ?(?:neg|pos|zero))|no (?:es|son|hay)|nunca|tampoco|fals[oa]|incorrect[aeo]|quizás?|não|errad[oa]|talvez"
    r"|sbagliat[oa]|errat[oa]|forse|niet|geen|nee|nooit|fout\w*|onjuist|inte|ikke|fel|değil\w*|yanl\u0131ş|bukan|tidak|salah"
    r"|không|sai|не|нет|неверн\w+|неправильн\w+)(?![\w-])|n'(?:est|y)|[不非没沒错錯误誤否違않틀]|ない|なく|ません|아[니닙닌]",
    re.IGNORECASE,
)


def prose(text: str) -> list[str]:
    """Its words, without the names of points, functions and products such as xy."""
    return [word for word in _WORD.findall(text) if word not in FUNCTIONS and not _SYMBOLS.fullmatch(word)]


def is_noun(words: list[str]) -> bool:
    """Whether these can be what a number counts, as in "red apples"."""
    return not words or (len(words) <= 2 and bool(re.fullmatch(r"[A-Za-z ]+[^aiou]s", " ".join(words))))


class Vocabulary:
    """Plain English, and the words of a task in English."""

    def __init__(self, task: str) -> None:
        self.task = task.lower()

    @cached_property
    def _of_task(self) -> set[str]:
        stems = _stems(self.task)
        return stems if stems & _ENGLISH else set()

    def finds(self, text: str, *cues: re.Pattern[str]) -> bool:
        """The task's own words are no cue: one about wrong answers has a solution that speaks of them too."""
        found = (match[0].lower() for cue in cues for match in cue.finditer(text))
        return any(not re.search(rf"\b{re.escape(words)}", self.task) for words in found)

    def unknown(self, text: str) -> list[str]:
        words = (word for word in prose(text) if _stem(word[:40]) not in _PLAIN and not known(word))
        return [word for word in words if _stem(word[:40]) not in self._of_task]

    def is_foreign(self, text: str, spare: bool = False) -> bool:
        """With `spare`, one odd word is let through, as in "5 feet tall", and so is what follows a noun."""
        words = prose(text)
        if any(_stem(word[:40]) in _ENGLISH or word.endswith(("ing", "ly")) for word in words):
            return False
        unknown = self.unknown(text)
        is_stray = len(unknown) == 1 and unknown[0].isascii() and (spare or len(words) > 3)
        return not (is_noun(unknown) or is_stray or (spare and (is_noun(words[:1]) or is_noun(words[:2]))))
