"""An answer stands unless its own sentence denies or changes it, or what follows takes it back or gives another."""

import re
from collections.abc import Callable

from .declarations import sentences
from .errors import Unclear
from .markup import tidy
from .statements import NUMBER, Statement
from .words import FOREIGN_CLAUSE, FOREIGN_DENIAL, FOREIGN_LEAD, HEDGE, NEGATION, WRONG, Vocabulary, phrases, prose

# Says whether a text is the answer again.
Agrees = Callable[[str], bool]

_MARKUP = re.compile(r"\\(?:begin|end)\{\w+\*?\}|\\(?:text|math[br]|b[mo])\w*\{(?![^{}]*\})|\*\*|(?<!\\)\$|&|^ ?[-*>] ")
_DENIED = phrases(
    rf"(?:{NEGATION.pattern}|instead of|anything but|(?:differ\w*|far) from|than|exceeds?|between|minus|twice"
    r"|likely|(?:might|may|could) be|(?:half|square|root) of|rules? out|reject|exclude|would be \w+ to \w+)"
    r"(?: (?:be|longer|equal|to|exactly|just|simply|quite|really|the|answer|get|have|is|[a-z] ?=))*[\W_]*$"
    rf"|^(?:(?!the ).)*{NEGATION.pattern}.* (?:that|answer|it is|it's)|tempt\w+|naive\w*|so far|for now|myth"
    r"|(?:whether|if|suppose|assum\w+|says?|said|claim\w*|thinks|thought|deny)(?: that)? the answer|(?:would|might) say"
    r"|(?:for|of|after) (?:the first step|step 1)"
)
_DESCRIBED = phrases(r"(?:multiple of|divisible by|factor of)(?=\W*$)")
_OPERATOR_BEFORE = re.compile(
    r"(?:(?<![-=])[-+*/^<>±√≠≤≥]|\\(?:[lgn]eq?|not ?\\\w+|pm|sqrt|frac|sin|cos|tan|ln|log)|\} ?(?=\{))[ ({]*$"
)
_OPERATOR_AFTER = re.compile(
    r"[ })]*(?:[-+*/^<>] ?[\d({\\]|[≠π√]|\.\.\.|(?:\\(?:pi|sqrt|frac|neq?)|squared|cubed|factorial|halves|thirds"
    r"|(?:four|fif|ten)ths|(?:hundred|thousand|\w+illion)s|(?:plus|minus|times|over|divided by|to(?! 1\b)) \d+"
    r"|and a half|or (?:more|less|so)|at (?:least|most)$)\b)"
)
_ASKS_FOR_PART = phrases(r"coefficient|exponent|power|constant|(?:value of|find) \$?[a-df-w]")
_ASKS_FOR_BOUND = phrases(r"least|greatest|smallest|largest|minimum|maximum|fewest|most")
_OR_BEFORE = re.compile(r"(?:(\b[a-z]) ?= ?|(?<=[a-z] )(?<!of )|^)(-?\d[\d.]*) ?,? or ?(?(1)\1 ?= ?)$")
_OR_AFTER = re.compile(
    r"(?i)\W*(?:[a-z]+ )?(or|not|alternatively)(?:,? equivalently)?,? ([-$]*\d[\d./]*+%?)(?! ?[a-z]{3})"
)
_DISMISSED = phrases(
    r"(?:that|this|it|which|answer|result|^)(?:'s| ?is| ?was| ?does| ?did| ?can| ?would)?(?: ?not|n?'t| never)"
    r" (?:\w+ )?(?:right|correct|true|it|valid|possible|final|answer|solution|work|hold|match|satisfy|check|fit"
    r"|sense|so)"
    r"|(?:that|this|it|which|check|^)(?:(?:'s| ?is| ?seems) (?:too \w+|off|impossible|invalid)| fails| contradicts)"
    r"|(?:^|(?<=, )|(?<=\())(?:no[,.!]|no it|actually|hmm+)|or not|disregard|retract|withdraw|kidding"
    r"|(?:real|actual) answer|answer is (?:something|different)"
    r"|(?:if|when) [^,]*, (?:and |but )?-?\d\S* (?:if|when|otherwise)|check.{0,200}(?:≠|\\neq?|!=) ?-?[1-9]\d*"
)
_ENDS_ON_VALUE = re.compile(
    r"(=|\b(?:is|are|it's|gives?|gets?|makes?|becomes?|equals?|leaves?|be|ha(?:s|ve)|total of|(?:comes?|out) (?:to|at))"
    r"|^)(?: (?:us|really|now|then))? ?([-$]*(?:\d[\d.,/]*|\\frac\{\d+\}\{\d+\})%?)(?: [a-z]+){0,2}[ )]*$"
)
_CONCLUDES = phrases(r"so|therefore|thus|hence|finally|then|total|altogether|overall|again|but|however|instead")
_EXPLAINS = phrases(
    r"when|where|if|(?:at|for|that|and)(?= (?:[^A-Za-z=]|[a-z]\b){1,30}=)|namely|note|alternative\w*|equality"
    r"|check\w*|verif\w+|confirm\w*|substitut\w+|plug\w*|because|since|indeed|explanation|proof|why|how"
)
# A remark that is curt, personal, negative or foreign must have one of these. "Strike that." then needs no rule.
_APPROVES = phrases(
    r"correct|right|great|qed|q\.e\.d|check\w*|verif\w+|confirm\w*|works?|complete\w*|proof|solutions?|explanation|used"
    r"|reason\w*|show\w*|below|match\w*|agrees?|consistent|sense|valid|unique|only|possible|achiev\w+|attain\w+|final"
    r"|equality|desired|expected|simpl\w+|easy|why|how|see|yes|indeed|^or$|confident|found|same|is (?:our|the) answer"
    r"|alternative\w*"
)
_FAREWELL = re.compile(
    r"(?i:(?:I )?hope|(?:please )?(?:let me know|feel free)|if you|(?:would|do) you|is there anything|thanks?|good luck"
    r"|happy to)\b\D*|Done\W*|[-~] ?[A-Za-z]\w*|\((?:[^()]* )?(?:[Ww]hy|how)\b[^()]*\)"
)
_PUTS_OFF = phrases(r"^(?:next|now|then|second),? (?:we|I|let)|^\W*step \d|^next|still (?:need|have) to|next step")
_DANGLES = re.compile(r"(?:[,:=+(]|\b(?:the|an|of|to|and|or|but|that|is|are|we|because|if|so|then))\s*$")


def is_farewell(sentence: str) -> bool:
    return bool(_FAREWELL.fullmatch(sentence)) and not WRONG.search(sentence.partition(" if ")[0])


def require_asserted(statement: Statement, vocabulary: Vocabulary, agrees: Agrees) -> None:
    """Judges the answer's own sentence."""
    before = _spoken(statement.before)
    after = _spoken(statement.after)
    clause = re.split(r"[,;] (?!that)|\b(?:so|therefore|thus|hence|but) ", before)[-1]
    is_denied = FOREIGN_DENIAL.search(before) or _DENIED.search(clause) or vocabulary.finds(clause, WRONG, _DESCRIBED)
    if is_denied or vocabulary.finds(before, HEDGE):
        raise Unclear("the reply denies, hedges or only bounds its answer")
    is_foreign = vocabulary.is_foreign(f"{before} {after}") or vocabulary.is_foreign(after, spare=True)
    is_understood = FOREIGN_LEAD.search(before) and len(prose(after)) <= 3 and not NUMBER.search(after)
    if is_foreign and (not is_understood or NEGATION.search(before) or FOREIGN_CLAUSE.search(before)):
        raise Unclear("the words around the answer are not understood")
    if _DANGLES.search(statement.after):
        raise Unclear("the reply was cut off")
    _require_kept(after, vocabulary, agrees)


def require_whole(statement: Statement, vocabulary: Vocabulary, agrees: Agrees) -> None:
    """In its own sentence a number must be no part of an expression, and have no rival."""
    before = _spoken(statement.before)
    after = _spoken(statement.after)
    is_bound = re.search(r"(?:[≤≥]|\\[lg]eq?)$", before) and _ASKS_FOR_BOUND.search(vocabulary.task)
    is_factor = re.match(r"(?![gms]\b)[a-z]\b", statement.after)
    is_asked = (is_factor or before.endswith("^{")) and _ASKS_FOR_PART.search(vocabulary.task)
    is_part = (_OPERATOR_BEFORE.search(before) and not is_bound) or _OPERATOR_AFTER.match(after) or is_factor
    if is_part and not is_asked:
        raise Unclear("the answer is only a part of an expression")
    other = _OR_BEFORE.search(before)
    if other and not agrees(other[2]) and not re.search("%|cent", statement.value + after):
        raise Unclear("the reply gives several different answers")
    is_named = re.search(r"\b[A-Za-z] ?=$", before) and not _CONCLUDES.search(after)
    if prose(after) and not is_named and not re.search(r"^\d|:|\([^()]*=", after):
        _require_no_other_value(after, statement.value, agrees, is_explained=False)


def require_upheld(tail: str, answer: str, vocabulary: Vocabulary, agrees: Agrees) -> None:
    """Judges what follows the answer's sentence."""
    parts = [part for part in sentences(tail) if not is_farewell(part) and not _is_of_another_option(part, answer)]
    said = [_spoken(part) for part in parts]
    if not said:
        return
    for sentence in said:
        _require_kept(sentence, vocabulary, agrees)
    for sentence in said[0], said[-1]:
        is_curt = len(sentence.split()) <= 5 and prose(sentence) and not re.search(r"[=:\\]", sentence)
        is_personal = re.match(r"(?:I|My|Please|But|However|Yet|Unfortunately|Do not|Don't|Ignore|Forget)\b", sentence)
        is_harmless = _APPROVES.search(sentence) and not re.search(rf"(?i){NEGATION.pattern}(?! other)", sentence)
        is_suspect = is_curt or is_personal or (vocabulary.is_foreign(sentence) and not sentence.endswith(":"))
        if is_suspect and not is_harmless and not _restates(sentence, vocabulary, agrees):
            raise Unclear("what follows the answer may take it back")
    if _DANGLES.search(parts[-1]) or re.fullmatch(r"(?:[A-Za-z,']+ ){3,}[a-z]+", parts[-1]):
        raise Unclear("the reply was cut off")
    last = next(filter(NUMBER.search, reversed(said)), "")
    is_explained = any(map(_EXPLAINS.search, said))
    if _restates(last, vocabulary, agrees):
        return
    if _PUTS_OFF.search(said[-1]) or (_PUTS_OFF.search(said[0]) and not is_explained):
        raise Unclear("the reply stops before its last step")
    rival = re.search(r"\b(?:is|be|choose|pick|with|it's) (?:option )?\(?([A-J])\)?$", said[-1])
    if rival and not NUMBER.search(answer) and not agrees(rival[1]):
        raise Unclear("the reply gives several different answers")
    if NUMBER.search(answer) and not re.match(r"\((?![^)]*total)|Note\b|Remark\b", said[0]):
        _require_no_other_value(last, answer, agrees, is_explained)


def _spoken(text: str) -> str:
    return tidy(_MARKUP.sub(" ", text))


def _restates(sentence: str, vocabulary: Vocabulary, agrees: Agrees) -> bool:
    is_clear = sentence and not NEGATION.search(sentence) and not vocabulary.is_foreign(sentence)
    if not is_clear:
        return False
    values = NUMBER.findall(sentence) or sentence.split()
    return agrees(sentence) or agrees(values[-1])


def _require_kept(sentence: str, vocabulary: Vocabulary, agrees: Agrees) -> None:
    is_doubted = re.search("[?✗✘❌]", sentence) or FOREIGN_DENIAL.search(sentence) or _DISMISSED.search(sentence)
    other = _OR_AFTER.match(sentence)
    is_rivalled = other and agrees(other[2]) == (other[1].lower() == "not")
    if is_doubted or is_rivalled or vocabulary.finds(sentence, HEDGE, WRONG):
        raise Unclear("the reply takes back its answer, or casts doubt on it")


def _require_no_other_value(sentence: str, answer: str, agrees: Agrees, is_explained: bool) -> None:
    """A sentence may end on another value only as a check or a reason."""
    ending = _ENDS_ON_VALUE.search(sentence)
    if not ending or re.search(r"(?i)\b(?:because|since|check|indeed)\b", sentence) or agrees(ending[2]):
        return
    is_working = ending[1] == "=" or set(NUMBER.findall(answer)) & set(NUMBER.findall(sentence))
    if _CONCLUDES.search(sentence) or not (_EXPLAINS.search(sentence) or (is_explained and is_working)):
        raise Unclear("the reply goes on to another value after its answer")


def _is_of_another_option(sentence: str, answer: str) -> bool:
    """Saying what is wrong with another option casts no doubt on this one."""
    letter = "".join(re.findall(r"\b[A-J]\b", answer)[:1])
    is_option = re.match(r"[-* ]*(?:(?:The )?[Oo]ther|(?:Options? |Choices? )?\(?[A-H]\b)", sentence)
    is_other = letter and is_option and not re.search(rf"\b{letter}\b", sentence)
    return bool(is_other and (WRONG.search(sentence) or NEGATION.search(sentence)))
