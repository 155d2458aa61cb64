"""The English by which a reply hedges, retracts, concludes or explains."""

import re


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{pattern})(?!\w)", re.IGNORECASE)


_GUESSING = r"guess\w*|unsure|uncertain|not (?:\w+ )?(?:sure|certain|confident)|no idea|(?:don't|do not) know"
_GUESSING += (
    r"|(?:can't|cannot|could not|couldn't|unable to) (?:\w+ )?(?:tell|determine|decide|solve|verify|finish|say|pin)"
)
GUESSING = _words(_GUESSING)
HEDGE = _words(
    _GUESSING + r"|maybe|perhaps|possibly|probably|presumably|likely|might|could (?:\w+ )?be|may (?:\w+ )?be|either"
    r"|depend(?:s|ing) on|tempt\w+|naive\w*|at first|initially|so far|for now|tentative\w*|hunch|candidates?|suppos\w+"
    r"|alternatively|placeholder|for (?:example|instance)|e\.g|supposedly|allegedly"
)
# Before an answer, in its own clause.
DENIAL = _words(
    r"(?:not|never|no longer|\w+n't|cannot)(?: (?:be|equal|to|exactly|just|simply|quite|the|answer|true|that))*\W*$"
    r"|(?:not|\w+n't|cannot|hardly) (?:\w+ )?(?:true|think|believe|say|mean|claim|conclude|follow|the case)|doubt"
    r"|(?:wrong|incorrect|mistake|error|false)\w*"
    r"|(?:would|might|may|often|people|students) (?:\w+ )?(?:say|think|answer|get)"
    r"|(?:says?|claims?|thinks|said|claimed|thought)(?: that)? the|whether|(?:if|unless|when) the (?:final )?answer"
    r"|(?:rather than|instead of|except|other than|anything but)\W*$"
)
BOUND = _words(
    r"(?:than|between|exceeds?|above|below|under|over|up to|minus|negative|twice|half of|square of|root of|multiple of"
    r"|divisible by|times|plus|divided by|or)[\s$*]*$"
)
ROUGHLY = _words(r"approximately|approx\.?|about|around|roughly|nearly|almost|close to")
CORRECTION = _words(
    r"wait|wrong|incorrect|mistakes?|mistaken|errors?|actually|oops|sorry|second thought|correct(?:ion|ed|ing)|forgot"
    r"|scratch that|hold on|mis(?:read|counted|calculated)|overlooked|re-?(?:check|do|comput|calculat|consider)\w*"
)
# After an answer.
DOUBT = _words(
    rf"{HEDGE.pattern}|{CORRECTION.pattern}|however|but|although|though|yet|instead|unless|otherwise|assuming|hmm+|nope"
    r"|ignore|disregard|retract|withdraw|take (?:\w+ )?back|never ?mind|kidding|nonsense|false|fails?|failed|invalid"
    r"|contradict\w*|inconsistent|impossible|absurd|flaw\w*|bogus|doubt\w*|too (?:big|small|large|low|high|many|few)"
    r"|let me|let's|need to|still|should (?:be|have)|rather|off by|(?:over|under|double)[- ]?count\w*|missed|omit\w*"
    r"|(?:that|this|it|which|I|we|answer|result|value|check)"
    r"(?:'s|'m| is| was| am| does| do| did| can| could)? ?(?:not|n't|'t)"
    r"|(?:not|n't) (?:\w+ )?(?:right|correct|match|work|hold|satisfy|check|agree|valid|final|done|the answer)"
    r"|(?:^|(?<=[.,;:!(] )|(?<=\n)|(?<=\())(?:or|no(?=[,.!]))"
)
CONFIRMATION = _words(
    r"(?:yes,? )?(?:that|it|this)(?:'s| is| all)? (?:right|correct|checks out|matches|agrees|holds)|confirmed"
)
DOUBLE_CHECK = _words(r"(?:wait,? )?let(?: me|'s| us) (?:just |quickly )?(?:double[- ]?check|check|verify|confirm)")
OTHER_OPTION = re.compile(r"[-* ]*(?:(?:The )?[Oo]ther|(?:Options?|Choices?) \(?[A-J]\b|\(?[A-J]\)? (?:is|and|has)\b)")
CONDITION = _words(r"or|if|provided|only when")
# The rest of a sentence goes on to another value.
GOES_ON = re.compile(r"\b(?:and|while|plus|then|so|giving|making|leaving|hence|thus)\b.*\d", re.IGNORECASE)
OTHER_VALUE = re.compile(
    r"\b(?:is|are|gives?|makes?|becomes?|equals?|get) [-$\\(]*+\d|[,;] [-$\\(]*+\d\S*+ (?:when|for|if)\b"
    r"|\([A-Za-z]{2}[^()]*+\) ?[-+*/=\u00d7\u00f7]"
)
CONCLUSION = _words(
    r"so|therefore|thus|hence|finally|in conclusion|altogether|in all|total|overall|as a result|that means"
)
CHECK = _words(r"check\w*|verif\w+|confirm\w*|indeed|substitut\w+|plug\w*|sanity|agrees?|matches|consistent|satisf\w+")
CHECK_HOLDS = re.compile(
    r"[✓✔✅]|\\checkmark|\b(?:indeed|confirm|agree|match|consistent|satisf|correct|holds|checks out)"
)
CHECK_FAILS = re.compile(r"[≠✗✘❌]|\\neq?\b|!=")
EXPLANATION = _words(
    r"because|since|explanation|reason(?:ing)?|why|how|steps?|solution|proof|working|note|remark|this|these|which|namely"
    r"|it|they|achieved|attained|equality"
)
UNDER_WAY = _words(r"first|next|then|now|let|need|must|will|start|begin|step|given|we have|we know|remains? to")
SUBORDINATE = _words(r"because|since|who|while|whereas|but|although")
FAREWELL = re.compile(
    r"(?:I )?hope (?:this|that|it)\b[^\d]*|(?:please )?(?:let me know|feel free)\b[^\d]*"
    r"|if you (?:have|need|want|would)\b[^\d]*|(?:would|do) you (?:like|want|need|have)\b[^\d]*"
    r"|is there anything else[^\d]*|happy to help[^\d]*|good luck[^\d]*"
    r"|done|q\.?e\.?d|\$?\\(?:blacksquare|square|qed)\$?|(?:\\end\{\w+\*?\}|</answer>|[\W_])*+",
    re.IGNORECASE,
)
