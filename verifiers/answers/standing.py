"""An answer stands unless its own sentence denies or changes it, or what follows takes it back or gives another."""

import re
from collections.abc import Callable

from .declarations import sentences
from .errors import Unclear
from .statements import NUMBER, Statement
from .tidying import tidy
from .words import FOREIGN_DENIAL, FOREIGN_LEAD, HEDGE, NEGATION, WRONG, Vocabulary, phrases, prose

_MARKUP = re.compile(
    r"\\(?:begin|end)\{\w+\*?\}|\\(?:text\w*|math[br]\w|bm|boldsymbol|[Ll]arge)(?:\{(?![^{}]*\}))?|\*\*|(?<!\\)\$|&"
    r"|^ ?[-*>] |</?answer>"
)
# In the clause before the value.
_DENIED = phrases(
    r"(?:not|never|no longer|\w+n't|cannot|hardly|instead of|except|anything but|(?:differ\w*|far) from|than|exceeds?"
    r"|likely|(?:might|may|could) be|between|minus|negative|twice|(?:half|square|root) of|rules? out|reject|exclude)"
    r"(?: (?:be|equal|to|exactly|just|simply|quite|really|the|answer|get|have|is|[a-z] ?=))*[\W_]*$"
    r"|(?:not|\w+n't|cannot|nobody) (?:\w+ )?(?:true|think|believe|say|mean|claim|conclude|follow|the case)s?"
    r"|(?:whether|if|unless|suppose|assum\w+|says?|said|claim\w*|thinks|thought|deny|no way)(?: that)? the answer"
    r"|(?:would|might|may|people|students) (?:say|think|answer)|tempt\w+|naive\w*|so far|for now|rejected|myth"
)
_OPERATOR = r"[-+*/^<>±√≠≤≥]|\\(?:[lgn]eq?|not ?\\\w+|pm|sqrt|frac|sin|cos|tan|ln|log)"
_OPERATOR_BEFORE = re.compile(rf"(?:(?<![-=])(?:{_OPERATOR})|\}} ?(?=\{{))[ ({{]*$")
_OPERATOR_AFTER = re.compile(r"[ })]*(?:[-+*/^<>] ?[\d({\\]|[≠π√]|\\(?:pi|sqrt|frac|neq?)\b|\.\.\.)")
_CHANGED = phrases(
    r"squared|cubed|factorial|halves|thirds|(?:four|fif|six|eigh|ten|hundred)ths|(?:hundred|thousand|\w+illion)s?|dozen"
    r"|(?:plus|minus|times|over|divided by|to(?! 1\b)) \d+|and a half|or (?:more|less|fewer|so)|at (?:least|most)$"
)
_ASKS_FOR_PART = phrases(r"coefficient|exponent|power|numerator|denominator|constant|(?:value of|find) \$?[a-df-w]")
_ASKS_FOR_BOUND = phrases(r"least|greatest|smallest|largest|minimum|maximum|fewest|most")
_OR_BEFORE = re.compile(r"(?:(\b[a-z]) ?= ?|(?<=[a-z] )|^)(-?\d[\d.]*) ?,? or ?(?(1)\1 ?= ?)$")
_OR_AFTER = re.compile(r"\W*(?:[a-z]+ )?(or|not)(?:,? equivalently,?)? ([-$]*\d[\d./]*+%?)(?! ?[a-z]{3})", re.I)
# Anywhere after the value.
_DISMISSED = phrases(
    r"(?:that|this|it|which|answer|result|^)(?:'s| ?is| ?was| ?does| ?did| ?can| ?would)?(?: ?not|n?'t| never)"
    r" (?:\w+ )?(?:right|correct|true|it|valid|possible|final|answer|solution|work|hold|match|satisfy|check|fit|sense)"
    r"|(?:that|this|it|which|check|^)(?:(?:'s| ?is| ?seems) (?:too \w+|off|impossible|invalid)| fails| contradicts)"
    r"|(?:ignore|disregard) (?:that|this|it|my|the above)|(?:^|(?<=, ))(?:no[,.!]|no it|actually|hmm+)|or not"
    r"|should (?:be|have been) \W*\d+$|(?:if|when) [^,]*, (?:and |but )?-?\d\S* (?:if|when|otherwise)"
)
_ENDS_ON_VALUE = re.compile(
    r"(=|\b(?:is|are|it's|gives?|gets?|makes?|becomes?|equals?|leaves?|be|ha(?:s|ve)|total of|comes? to)|^)"
    r"(?: (?:us|really|now|then))? ?([-$]*(?:\d[\d.,/]*|\\frac\{\d+\}\{\d+\})%?)(?: [a-z]+){0,2}[ )]*$"
)
_CONCLUDES = phrases(r"so|therefore|thus|hence|finally|then|total|altogether|overall|again|but|however|instead")
_CHECKS = phrases(r"because|since|check|checking(?! again)|indeed|as (?:desired|expected|required)")
_EXPLAINS = phrases(
    r"when|where|if|at|for|namely|note|alternative\w*|equality|check\w*|verif\w+|confirm\w*|substitut\w+|plug\w*"
    r"|because|since|indeed|explanation|proof|why|how"
)
# What a curt remark must say, so that "Just kidding." needs no rule of its own.
_APPROVES = phrases(
    r"correct|right|great|qed|q\.e\.d|check\w*|verif\w+|confirm\w*|works?|complete\w*|proof|solutions?|explanation|used"
    r"|reason\w*|show\w*|below|match\w*|agrees?|consistent|sense|valid|unique|only|possible|achiev\w+|attain\w+|final"
    r"|equality|desired|expected|simpl\w+|easy|why|how|see|yes|indeed|^or$|confident|found|is (?:our|the) answer"
)
_FAREWELL = re.compile(
    r"(?:(?:I )?hope|(?:please )?(?:let me know|feel free)|if you|(?:would|do) you|is there anything|thanks?|good luck"
    r"|happy to)\b\D*|done\W*|[-~] ?[A-Za-z]\w*|\((?:[^()]* )?(?:why|how)\b[^()]*\)|</answer>",
    re.IGNORECASE,
)
_PUTS_OFF = phrases(r"^(?:next|now|then|second),? (?:we|I|let)|^\W*step \d|^next|still (?:need|have) to|next step")
_DANGLES = re.compile(r"(?:[,:=+(]|\b(?:the|an|of|to|and|or|but|that|is|are|we|because|if|so|then))\s*$")
_CHECK_FAILS = re.compile(r"check.{0,200}(?:≠|\\neq?\b|!=) ?-?[1-9]|[✗✘❌]", re.IGNORECASE)


def is_farewell(sentence: str) -> bool:
    return bool(_FAREWELL.fullmatch(sentence)) and not WRONG.search(sentence.partition(" if ")[0])


def _spoken(text: str) -> str:
    return tidy(_MARKUP.sub(" ", text))


class Standing:
    """Each method raises Unclear if the answer does not stand. `agrees` says whether a text is that answer again."""

    def __init__(self, vocabulary: Vocabulary, agrees: Callable[[str], bool], is_text: bool) -> None:
        self._vocabulary, self._agrees, self._is_text = vocabulary, agrees, is_text

    def require_asserted(self, statement: Statement) -> None:
        before, after = _spoken(statement.before), _spoken(statement.after)
        clause = re.split(r"[,;] (?!that)|\b(?:so|therefore|thus|hence|but) ", before)[-1]
        sentence = f"{before} {'' if self._is_text else statement.value} {after}"
        if FOREIGN_DENIAL.search(sentence) or _DENIED.search(clause) or self._vocabulary.finds(clause, WRONG):
            raise Unclear("the reply denies or only bounds its answer")
        if self._vocabulary.finds(before, HEDGE):
            raise Unclear("the reply hedges its answer")
        is_understood = FOREIGN_LEAD.search(before) and len(prose(after)) <= 3 and not NEGATION.search(before)
        is_foreign = self._vocabulary.is_foreign(f"{before} {after}") or self._vocabulary.is_foreign(after, spare=True)
        if is_foreign and not is_understood:
            raise Unclear("the words around the answer are not understood")
        if _DANGLES.search(statement.after):
            raise Unclear("the reply was cut off")
        self._require_kept(after)
        if not self._is_text:
            self._require_whole(before, after, statement)

    def _require_whole(self, before: str, after: str, statement: Statement) -> None:
        task = self._vocabulary.task
        is_bound = re.search(r"(?:[≤≥]|\\[lg]eq?)$", before) and _ASKS_FOR_BOUND.search(task)
        is_factor = re.match(r"[a-z]\b", statement.after) and not re.match(r"[ms]\b", statement.after)
        is_asked = _ASKS_FOR_PART.search(task) and (is_factor or re.search(r"\^ ?\{$", before)) and before[-1:] != "-"
        is_part = (_OPERATOR_BEFORE.search(before) and not is_bound) or _OPERATOR_AFTER.match(after) or is_factor
        changed = _CHANGED.match(after)
        if (is_part and not is_asked) or (changed and changed[0] not in task and changed[0] not in statement.value):
            raise Unclear("the answer is only a part of an expression")
        other = _OR_BEFORE.search(before)
        if other and not self._agrees(other[2]) and not re.search("%|cent", statement.value + after):
            raise Unclear("the reply gives several different answers")
        if prose(after) and not after[0].isdigit() and ":" not in after:
            self._require_no_other_value(after, statement.value, is_explained=False)

    def require_upheld(self, tail: str, answer: str) -> None:
        """Judges what follows the answer's sentence."""
        parts = [part for part in sentences(tail) if not is_farewell(part) and not self._is_of_another(part, answer)]
        said = [_spoken(part) for part in parts]
        if not said:
            return
        for sentence in said:
            self._require_kept(sentence)
        for sentence in said[0], said[-1]:
            is_curt = len(sentence.split()) <= 5 and prose(sentence) and not re.search(r"[=:\\]", sentence)
            is_unclear = is_curt or sentence.startswith(("I ", "But", "However")) or self._is_foreign(sentence)
            is_harmless = _APPROVES.search(sentence) and not re.search(rf"(?i){NEGATION.pattern}(?! other)", sentence)
            if is_unclear and not is_harmless and not self._restates(sentence):
                raise Unclear("what follows the answer may take it back")
        if _CHECK_FAILS.search(" ".join(said)):
            raise Unclear("the reply's own check of its answer fails")
        if _DANGLES.search(parts[-1]) or re.fullmatch(r"(?:[A-Za-z,']+ ){3,}[a-z]+", parts[-1]):
            raise Unclear("the reply was cut off")
        numbered = [sentence for sentence in said if NUMBER.search(sentence)]
        is_explained = any(map(_EXPLAINS.search, said))
        if numbered and self._restates(numbered[-1]):
            return
        if _PUTS_OFF.search(said[-1]) or (_PUTS_OFF.search(said[0]) and not is_explained):
            raise Unclear("the reply stops before its last step")
        if self._is_text:
            rival = re.search(r"\b(?:is|be|choose|pick|with|it's) (?:option )?\(?([A-J])\)?$", said[-1])
            if rival and not self._agrees(rival[1]):
                raise Unclear("the reply goes on to another answer")
        elif numbered and not re.match(r"\((?![^)]*total)|Note\b|Remark\b", said[0]):
            self._require_no_other_value(numbered[-1], answer, is_explained)

    def _is_foreign(self, sentence: str) -> bool:
        return self._vocabulary.is_foreign(sentence) and not sentence.endswith(":")

    def _restates(self, sentence: str) -> bool:
        values = sentence.split()[-1:] if self._is_text else NUMBER.findall(sentence)[-1:]
        is_clear = not NEGATION.search(sentence) and not self._vocabulary.is_foreign(sentence)
        return self._agrees(sentence) or (is_clear and any(map(self._agrees, values)))

    def _require_kept(self, sentence: str) -> None:
        is_doubted = "?" in sentence or FOREIGN_DENIAL.search(sentence) or _DISMISSED.search(sentence)
        if is_doubted or self._vocabulary.finds(sentence, HEDGE, WRONG):
            raise Unclear("the reply takes back its answer, or casts doubt on it")
        other = _OR_AFTER.match(sentence)
        if other and self._agrees(other[2]) == (other[1].lower() == "not"):
            raise Unclear("the reply gives several different answers")

    def _require_no_other_value(self, sentence: str, answer: str, is_explained: bool) -> None:
        """A sentence may end on another value only as a check or a reason."""
        ending = _ENDS_ON_VALUE.search(sentence)
        if not ending or _CHECKS.search(sentence) or self._agrees(ending[2]):
            return
        if ending[1] == "=" and sentence.replace(" ", "")[-len(ending[2]) - 4 :] in self._vocabulary.task.replace(
            " ", ""
        ):
            return
        is_working = ending[1] == "=" or set(NUMBER.findall(answer)) & set(NUMBER.findall(sentence))
        if _CONCLUDES.search(sentence) or not (_EXPLAINS.search(sentence) or (is_explained and is_working)):
            raise Unclear("the reply goes on to another value after its answer")

    def _is_of_another(self, sentence: str, answer: str) -> bool:
        """Saying what is wrong with another option casts no doubt on this one."""
        is_option = re.match(r"[-* ]*(?:(?:The )?[Oo]ther|(?:Options? |Choices? )?\(?[A-H]\b)", sentence)
        is_ours = set(re.findall(r"\b[A-J]\b", sentence)) & set(re.findall(r"\b[A-J]\b", answer)[:1])
        return bool(self._is_text and is_option and not is_ours and (WRONG.search(sentence) or " not " in sentence))
