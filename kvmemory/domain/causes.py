"""Why the memory did what it did. Code passes causes around and branches on their codes. Only people get sentences."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from .errors import InputError


@dataclass(frozen=True, kw_only=True)
class Cause:
    """`code` and the keys of `data` stay the same in later releases. `str(cause)` is a sentence, which may not."""

    code: "Why"
    # JSON values.
    data: Mapping[str, Any] = field(default_factory=dict)
    # The cause behind this one, as a stale stamp is behind a withheld entry.
    because: "Cause | None" = None

    def __str__(self) -> str:
        return self.code.sentence.format_map(_Blanks(self.data, because=self.because))

    def as_json(self) -> dict[str, Any]:
        return {"code": self.code.value, "data": dict(self.data)}


class Why(StrEnum):
    """The codes, each with its sentence. Calling one makes a cause: `Why.REPLACED(entry=entry_id)`."""

    sentence: str

    def __new__(cls, code: str, sentence: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_ = code
        member.sentence = sentence
        return member

    def __call__(self, because: Cause | None = None, /, **data: Any) -> Cause:
        if not isinstance(because, Cause | None):
            raise InputError(f"Why.{self.name} takes its data as keywords, for the sentence {self.sentence!r}.")
        return Cause(code=self, data=data, because=because)

    # Why a stored entry is not served.
    EXPIRED = "expired", "its ttl ran out"
    STALE_STAMP = (
        "stale_stamp",
        "its stamp {key} is {version!r}, but the current version is {current!r}, so it is stale",
    )
    UNSETTLED_STAMP = (
        "unsettled_stamp",
        "its stamp {key} is {version!r}, one of several versions in use, so only calls that name it get it, until "
        "set_version picks one",
    )
    LOOKUP_FAILED = "lookup_failed", "the version of its stamp {key} could not be looked up ({error})"
    DOCUMENT_CHANGED = "document_changed", "the file of its document {name!r} has changed since that was added"
    PARENT_WITHHELD = "parent_withheld", "it derives from entry {entry}, which is withheld: {because}"
    PARENT_MISSING = "parent_missing", "it derives from entry {entry}, which does not exist"
    DAMAGED = "damaged", "its text no longer has the hash that was certified"
    FAILED_CHECK = "failed_check", "it failed a later check by {verifier}"
    REPLACED = "replaced", "entry {entry} replaced it"
    FAILED_AND_REPLACED = "failed_and_replaced", "it failed a later check by {verifier}, and entry {entry} replaced it"
    REJECTED = "rejected", "a reviewer rejected it"
    REVOKED = "revoked", "its approval was revoked"
    VARYING_TEXT = "varying_text", "it may rest on text in which its system prompt differs from this call's"
    # What a store or a receipt holds only as a sentence.
    RECORDED = "recorded", "{text}"

    # Replay.
    EXACT_TASK = "exact_task", "entry {entry} has this exact task"
    RESTORED = "restored", "entry {entry} has this exact task, and is certified again by {verifier}"
    NO_ENTRY = "no_entry", "no entry has this exact task"
    ENTRY_WITHHELD = "entry_withheld", "entry {entry} is withheld: {because}"
    ENTRY_IS_EXAMPLE = "entry_is_example", "entry {entry} is only an example, since {because}"
    STAMP_MISSING = "stamp_missing", "entry {entry} was not certified under {key}={version}"
    ENTRY_UNDECIDED = "entry_undecided", "entry {entry} is passed over: checked again, its verdict is {verdict}"
    ENTRY_FAILED = "entry_failed", "entry {entry} is now withheld: checked again, its verdict is {verdict}"
    FORM_CHECK_ONLY = "form_check_only", "{because}, and a check of its form alone does not bring it back"
    ENTRY_UNFIT = "entry_unfit", "entry {entry} does not fit the response format"
    MID_EPISODE = "mid_episode", "there is no replay in the middle of an episode"
    EXTRACTING = "extracting", "there is no replay with extract, whose verifier cannot check an answer"
    CALL_REQUIRED = "call_required", "there is no replay where a tool call is required"
    OTHER_SETUP = "other_setup", "entry {entry} has this task with {differences}"
    SHOW_SETUP = "show_setup", "`kvmemory show` prints what to give as --system and --tools"
    AS_ASKED = "as_asked", "as it was asked, {because}"

    # Families.
    FAMILY_ANSWERED = "family_answered", "family {family} has this wording, from the entries {entries}"
    HAS_FAMILY = "has_family", "family {family} has this wording, and `kvmemory families` shows what it admits"
    UNCHECKED = "unchecked", "it is unchecked"
    ONLY_FORM_CHECKED = "only_form_checked", "only its form is checked"
    FAMILY_NEEDS_VERIFIER = (
        "family_needs_verifier",
        "family {family} answers only a call with a verifier, until it is approved",
    )
    APPROVAL_LAPSED = "approval_lapsed", "family {family} now admits more than when it was approved"
    WORDING_UNAPPROVED = "wording_unapproved", "family {family} has side effects, and this wording is not approved"
    TASK_REJECTED = "task_rejected", "a reviewer rejected an answer to this very task"
    FAMILY_RETIRED = "family_retired", "family {family} is retired: {because}"
    FAMILY_FAILED_INSTANCE = "family_failed_instance", "family {family} has failed a check on these numbers"
    FAMILY_WITHHELD = "family_withheld", "family {family} is withheld: {because}"
    EVIDENCE_WITHHELD = "evidence_withheld", "its entry {entry} is withheld: {because}"
    INSTANCE_WITHHELD = (
        "instance_withheld",
        "family {family} has these very numbers from entry {entry}, which is withheld",
    )
    FAMILY_UNCHECKED = "family_unchecked", "family {family} is still to be checked against entry {entry}"
    FAMILY_STAMP_MISSING = "family_stamp_missing", "family {family} was not certified under {key}={version}"
    FAMILY_GUARD = "family_guard", "family {family} does not admit these numbers: {because}"
    GUARD_CONSTANT = "guard_constant", "{value} is where every certified instance has {certified}"
    GUARD_KIND = "guard_kind", "{value} is where every certified instance has {kinds}"
    GUARD_ORDER = "guard_order", "{one} {order} {other} is false, unlike in every certified instance"
    FAMILY_PASSED_OVER = "family_passed_over", "family {family} is passed over: {because}"
    FAMILY_FAILED = "family_failed", "family {family} is now retired: {because}"
    ANSWER_VERDICT = "answer_verdict", "the verdict on its answer is {verdict}"
    FORM_VERIFIER = "form_verifier", "the call's verifier checks only the form of its answer"
    AMBIGUOUS_USE = "ambiguous_use", "its instances leave open how these numbers are used"
    NO_OUTPUT = "no_output", "its program printed no answer for these numbers"
    FAMILY_ERROR = "family_error", "no family could be run ({error})"
    FAMILY_FOUND = "family_found", "its wording now has family {family}"
    FAMILY_CONFIRMED = "family_confirmed", "it agrees with family {family}"
    NO_FAMILY = "no_family", "its wording has no family, since {because}"
    NO_PROGRAM = "no_program", "no program computes with the numbers of its task"
    WORKED_OUT_NUMBER = "worked_out_number", "its program holds a number that was worked out from the task's"
    TOO_MANY_BINDINGS = "too_many_bindings", "there are more than {limit} ways to bind its numbers"
    NO_BINDING = "no_binding", "no program gives the certified output of every instance"
    AMBIGUOUS_BINDING = "ambiguous_binding", "its instances leave open which number goes where in the program"
    PROGRAM_RETIRED = "program_retired", "the program that fits is retired"

    # Plans, and the same task on live data.
    PLAN_PROPOSES = "plan_proposes", "family {family} proposes these calls"
    PLAN_FINISHED = "plan_finished", "the steps of family {family} are done, and the model writes the last message"
    FAMILY_REFUSES = "family_refuses", "family {family} leaves this to the model: {because}"
    FAMILY_TOO_YOUNG = "family_too_young", "entry {entry} has this wording, but {count} of the 3 instances for a family"
    FAMILIES_DIFFER = "families_differ", "two families, or two ways to read the task, fit it and differ"
    SIDE_EFFECT = "side_effect", "its next call is of {tool}, which is not declared pure or read_only"
    NOT_PLANNED = "not_planned", "no call is proposed, since {because}"
    INNER_MIDDLEWARE = "inner_middleware", "middleware further in may hide a tool, so list KVMemoryMiddleware last"
    OTHER_WORK = "other_work", "the calls so far are not its own"
    GUARD_SYNTAX = "guard_syntax", "by the syntax guard, {value!r} is not {kind}"
    GUARD_LIST = "guard_list", "by the list guard, {value!r} is not in {source}"
    GUARD_SHAPE = "guard_shape", "by the shape guard, {value!r} is unlike the certified values, and no list has it"
    GUARD_QUOTING = "guard_quoting", "by the quoting guard, {value!r} cannot be written there as a plain value"
    GUARD_AGREEMENT = "guard_agreement", "by the agreement guard, its instances leave open what {place} is here"
    GUARD_LOOKUP = "guard_lookup", "by the lookup guard, the result of {tool} {difference}"
    GUARD_CONDITION = "guard_condition", "by the condition guard, {what} of {tool} is not as it was"
    GUARD_CLOCK = "guard_clock", "by the clock guard, a date in it may have come from the clock, and no longer holds"
    GUARD_OTHER_STEPS = "guard_other_steps", "by the wording guard, entry {entry} has this wording and other steps"
    REPEATING = "repeating", "entry {entry} has this exact task, and its calls are repeated"
    SAME_RESULTS = "same_results", "entry {entry} has this exact task, and its calls gave the same results"
    OTHER_RESULTS = "other_results", "the calls of entry {entry} gave other results"
    REPEAT_FINISHED = "repeat_finished", "the calls of entry {entry} are done, and the model writes the last message"
    STEPS_AS_TEXT = "steps_as_text", "the memory's calls are told to the model as text, since it did not take them"

    # Examples and documents.
    EXAMPLE = "example", "entry {entry} is the example (score {score:.2f})"
    GIVEN_EXAMPLE = "given_example", "entry {entry} is the example"
    NO_SIMILAR_ENTRY = (
        "no_similar_entry",
        "no entry is similar (only those with the same system prompt and tools count)",
    )
    NOT_SIMILAR_ENOUGH = (
        "not_similar_enough",
        "no example is similar enough (the best scores {score:.2f}, and {threshold} is needed)",
    )
    EXAMPLES_UNUSABLE = (
        "examples_unusable",
        "every similar entry is withheld, has other versions than this call, is a follow-up or holds a secret",
    )
    EXAMPLE_HARMFUL = "example_harmful", "entry {entry} is similar, but has done worse than no example"
    EXAMPLE_UNPAID = "example_unpaid", "entry {entry} is similar, but such examples have saved no failure and no step"
    EXAMPLE_HELD_OUT = "example_held_out", "entry {entry} is similar, but is left out this time to see whether it helps"
    EXAMPLE_REFUSED = "example_refused", "the example, entry {entry}, is left out, since the model did not take it"
    EXAMPLE_TOO_LONG = "example_too_long", "the example, entry {entry}, does not fit in the model's context"
    SOURCE = "source", "the source is {name!r} from line {line} (score {score:.2f})"
    NO_DOCUMENT = "no_document", "no document has any of the question's telling words"

    # Attention state.
    ENGINE_INEXACT = "engine_inexact", "it is sent as text, since {detail}"
    STATE_REBUILT = "state_rebuilt", "{because}, so the state was rebuilt"
    STATE_COMPUTED = "state_computed", "{computed} tokens of its stored state were computed, since {because}"
    STORE_SLOW = "store_slow", "reading was expected to take {reading_ms} ms, and computing {computing_ms} ms"
    STATE_MISSING = "state_missing", "its state was not stored for this model"
    STATE_DATED = "state_dated", "its state was not stored for {date}, which the chat template prints before it"
    STATE_DAMAGED = "state_damaged", "its stored state was damaged"
    STATE_UNREACHABLE = "state_unreachable", "its state could not be fetched ({error})"
    STATE_UNREADABLE = "state_unreadable", "its state could not be read ({error})"
    STATE_NOT_BUILT = "state_not_built", "its state could not be built ({error})"
    STATE_NOT_STORED = "state_not_stored", "its state was not stored ({error})"
    STATE_ORPHANED = "state_orphaned", "its state was not stored, as it was forgotten meanwhile"
    STATE_TOO_LONG = (
        "state_too_long",
        "it is longer than the model's context, so it can replay but not serve as an example",
    )
    STATE_DEFERRED = "state_deferred", "its state will be built on first use"
    GRAFT_SHORT = "graft_short", "only {grafted} of the example's {tokens} tokens can be grafted, since {because}"
    TEMPLATE_UNSHARED = (
        "template_unshared",
        "the chat template writes the example, or what comes before it, differently from one prompt to the next",
    )
    STATE_COARSE = "state_coarse", "this engine stores state {grain} tokens at a time"
    TOOLS_AFTER_EXAMPLE = (
        "tools_after_example",
        "the chat template puts the tools after the example, so they are grafted only where they follow it directly",
    )

    # Why a reply is no whole answer.
    CALLS_TOOL = "calls_tool", "the model calls a tool"
    EMPTY_REPLY = "empty_reply", "the reply is empty"
    EMPTY_ANSWER = "empty_answer", "the answer is empty"
    TOKEN_LIMIT = "token_limit", "the reply was cut off by the token limit (max_new_tokens={limit})"
    CONTEXT_LIMIT = "context_limit", "the reply was cut off by the token limit of the model's context ({limit:,})"
    CUT_OFF = "cut_off", "the reply was cut off by the token limit"
    BROKEN_OFF = "broken_off", "the model broke off its reply ({stop_reason})"
    PROMPT_TOO_LONG = "prompt_too_long", "the model broke off its reply ({stop_reason})"
    PROMPT_REFUSED = "prompt_refused", "{error}"
    BROKEN_CALLS = "broken_calls", "the model wrote {count} broken tool calls"
    WRONG_FORMAT = "wrong_format", "the reply is not in the response format"
    STEP_LIMIT = "step_limit", "the step limit of {limit} was reached"
    NOTHING_EXTRACTED = "nothing_extracted", "extract found nothing to verify (it returned {value})"
    EXTRACT_RAISED = "extract_raised", "extract raised {error}"
    RETRY_CALLS_TOOL = (
        "retry_calls_tool",
        "a retry may call no tool, since {tool} was called and is not declared pure or read_only",
    )

    # Why an answer is no more than an example, or is not asked for again.
    UNDECLARED_TOOL = "undeclared_tool", "the tool {tool} is not declared pure or read_only"
    NO_STAMPS = "no_stamps", "the tool {tool} reported no stamps"
    UNREPEATABLE_TOOL = "unrepeatable_tool", "the tool {tool} may not repeat, as {because}"
    UNSTEADY_PROGRAM = "unsteady_program", "its program uses {name}"
    PROGRAM_READS_FILES = "program_reads_files", "its program can read files"
    PROVIDER_TOOL = "provider_tool", "the provider runs its tool {tool} unseen"
    EXTRACTED = "extracted", "it is extracted work"

    # Why an answer may not be stored, whatever its verdict.
    NOT_KEPT = "not_kept", "a tool asked that its result not be kept"
    INVALID_UNICODE = "invalid_unicode", "the answer is not valid Unicode"
    TASK_CHANGED = "task_changed", "the task was changed or added to during the episode"
    SERVED_ALREADY = "served_already", "the memory had answered this task already"
    ECHO = "echo", "it called no tool, so it may only echo its example, which called {tool}"
    TWO_VERSIONS = "two_versions", "{key} was read at two versions, {one} and {other}"
    TOOL_UNHEARD = "tool_unheard", "what the tool {tool} reported could not be heard"
    CALL_LOST = "call_lost", "a tool call was lost from view"
    CALL_EDITED = "call_edited", "a tool call was edited"
    SHARED_CALL_ID = "shared_call_id", "parallel tool calls share an id, so their results cannot be told apart"
    AWAITED_TWICE = "awaited_twice", "another episode of this task awaits a tool call with the same id"
    REACT_TOOL = "react_tool", "ReActAgent has called a tool, which no adapter sees"
    PROMPT_CHANGED = (
        "prompt_changed",
        "middleware further in changed the prompt or the answer's form, so list KVMemoryMiddleware last",
    )
    HISTORY_CHANGED = "history_changed", "other middleware changed an earlier message during the episode"
    STRUCTURE_CHANGED = "structure_changed", "other middleware changed the structured response"
    ANSWER_REPLACED = "answer_replaced", "other middleware replaced the answer"
    ANSWER_REWRITTEN = "answer_rewritten", "other middleware rewrote the answer, and would rewrite a replay again"
    CALL_INTERCEPTED = "call_intercepted", "other middleware answered a tool call"
    EPISODE_ENDED = "episode_ended", "other middleware ended the episode"
    HOOKS_FOLLOW = (
        "hooks_follow",
        "this version of LangChain may run other hooks after the deposit, so upgrade kvmemory",
    )
    # An adapter of your own gives its sentence.
    ADAPTER = "adapter", "{text}"

    # Why the memory takes no part.
    BYPASSED = "bypassed", "the memory was not used: {because}"
    STORE_UNAVAILABLE = "store_unavailable", "the store is unavailable ({error})"
    UNKEYED = "unkeyed", "the call cannot be keyed exactly ({because})"
    INVALID_TASK = "invalid_task", "{error}"
    NOT_TEXT = "not_text", "message {number} has a block of the type {type}"
    UNKNOWN_ROLE = "unknown_role", "message {number} has the role {role}"
    IMAGE_NODE = "image_node", "a node is an image"
    UNION_FORMAT = "union_format", "its response format is a union"
    INNER_ADAPTER = "inner_adapter", "an adapter further out has the memory"

    # What became of an answer.
    RETRIED = "retried", "attempt {attempt} of {attempts}"
    NOT_RETRIED = "not_retried", "not retried: {because}"
    DEPOSITED = "deposited", "deposited as entry {entry}"
    ONLY_EXAMPLE = "only_example", "it is only an example, since {because}"
    HOLDS_SECRET = "holds_secret", "it is no example, since it holds {secret}"
    STALE_ON_ARRIVAL = "stale_on_arrival", "it is stale on arrival: {because}"
    ALREADY_STORED = "already_stored", "entry {entry} has this answer already"
    NOT_DEPOSITED = "not_deposited", "not deposited: {because}"
    NO_VERIFIER = "no_verifier", "there is no verifier"
    NOT_PASSED = "not_passed", "the verdict is {verdict}"
    NO_MEMORY = "no_memory", "the memory took no part"
    READ_ONLY_STORE = "read_only_store", "this worker may only read the store"
    VERSION_CONTRADICTED = "version_contradicted", "the call names {key}={named}, but the verifier found {found}"
    NAMESPACE_ERASED = "namespace_erased", "its namespace has been erased since the work began"
    TASK_FORGOTTEN = "task_forgotten", "its task has been forgotten since the work began"
    SOURCE_FORGOTTEN = "source_forgotten", "it derives from {key}, which has been forgotten"
    CORRECTED = "corrected", "entry {entry} has since been certified with another answer"
    FAMILY_FORM_ONLY = "family_form_only", "it is a family's answer, and only its form was checked"
    FAMILY_ERASED = "family_erased", "the family that gave it has been erased"
    NOW_WITHHELD = "now_withheld", "entry {entry} is now withheld"
    NOW_RETIRED = "now_retired", "family {family} is now retired"
    RECERTIFIED = "recertified", "entry {entry} is certified again"
    STILL_WITHHELD = "still_withheld", "yet {because}"
    NOT_RECERTIFIED = "not_recertified", "not certified again: {because}"
    FORGOTTEN_MEANWHILE = "forgotten_meanwhile", "it was forgotten meanwhile"

    # Review and shadow.
    PENDING = "pending", "it waits for review"
    NOT_PENDING = "not_pending", "it is not kept for review: {because}"
    TOO_LARGE = "too_large", "it has more than {limit:,} characters"
    APPROVED = "approved", "it is approved"
    APPROVERS_NEEDED = "approvers_needed", "it has {count} of the {needed} approvers that it needs"
    NOT_APPROVED = "not_approved", "not approved: {because}"
    MAY_OVERRULE = "may_overrule", "{because}, and only an approval that overrules can undo that"
    CORRECTION_STANDS = "correction_stands", "entry {entry} is a reviewer's correction, which outranks it"
    FAMILY_APPROVED = "family_approved", "family {family} is approved in the wordings {wordings}"
    FAMILY_NOW_WITHHELD = "family_now_withheld", "family {family} is now withheld"
    CORRECTION = "correction", "as for the correction, {because}"
    IN_SHADOW = "in_shadow", "the memory is in shadow, so it gives no answer and no example"
    CORRECTS_SIDE_EFFECT = (
        "corrects_side_effect",
        "no text can stand in for calls with side effects, so deposit a worked example",
    )
    AS_LAST_GIVEN = "as_last_given", "this answer has been given again since, and the last time {text}"
    SHADOWED = "shadowed", "the model is asked in place of the {route} route, to compare the two"
    SHADOW_AGREES = "shadow_agrees", "the memory would have done the same"
    SHADOW_DIFFERS = "shadow_differs", "the memory would have done otherwise"
    HAS_ENTRY = "has_entry", "entry {entry} would have answered"


@dataclass(frozen=True, kw_only=True)
class Explained:
    """A record with its causes. Each cause is followed by those behind it, and `reason` says them all for people."""

    causes: tuple[Cause, ...] = field(default=(), compare=False, repr=False)
    reason: str = field(init=False)

    def __post_init__(self) -> None:
        leading: list[Cause] = []
        unfolded: list[Cause] = []
        for cause, before in zip(self.causes, (None, *self.causes), strict=False):
            if before is None or before.because is not cause:  # Else they were unfolded already.
                leading.append(cause)
                unfolded += _chain(cause)
        object.__setattr__(self, "causes", tuple(unfolded))
        object.__setattr__(self, "reason", sentence(leading))


def require_cause(what: str, given: object) -> Cause:
    if not isinstance(given, Cause):
        raise InputError(f"{what} is {reprlib.repr(given)}. Give a cause, such as Why.ADAPTER(text='it has an image').")
    return given


def present(*causes: Cause | None) -> tuple[Cause, ...]:
    return tuple(filter(None, causes))


def sentence(causes: Iterable[Cause]) -> str:
    return "; ".join(map(str, causes))


def _chain(cause: Cause | None) -> Iterator[Cause]:
    while cause:
        yield cause
        cause = cause.because


class _Blanks(dict[str, Any]):
    """What fills a sentence. A list is spelled as its items."""

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return ", ".join(value) if isinstance(value, list) else value
