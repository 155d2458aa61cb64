import asyncio

import pydantic
import pytest
from kvmemory.verifiers import AllOf, AnswerKey, AnyOf, MathCheck, Program, Schema, UnitTests

from kvmemory import Identity, InputError, Verdict

PERSON = {"type": "object", "properties": {"age": {"type": "integer", "minimum": 18}}, "required": ["age"]}


class Person(pydantic.BaseModel):
    age: int = pydantic.Field(ge=18)


def saying(status, **fields):
    return lambda task, solution: Verdict(status, **fields)


@pytest.mark.parametrize(
    ("statuses", "all_of", "any_of"),
    [
        ("pass pass", "pass", "pass"),
        ("pass fail", "fail", "pass"),
        ("fail fail", "fail", "fail"),
        ("undecided pass", "undecided", "pass"),
        ("undecided fail", "fail", "undecided"),
    ],
)
def test_combinations_keep_undecided_apart(statuses, all_of, any_of):
    for parts in statuses.split(), statuses.split()[::-1]:
        assert [kind(*map(saying, parts))("", "").status for kind in (AllOf, AnyOf)] == [all_of, any_of]


def test_all_of_keeps_every_stamp_and_the_output():
    one, other = saying("pass", depends_on={"a": "1"}), saying("pass", depends_on={"b": "1"}, output="4")
    verdict = AllOf(one, other)("", "")
    assert (verdict.depends_on, verdict.output) == ({"a": "1", "b": "1"}, "4")
    assert AllOf(one, saying("pass", depends_on={"a": "2"}))("", "").status == "undecided"


@pytest.mark.parametrize("kind", [AllOf, AnyOf])
def test_a_combination_needs_verifiers_and_survives_a_crash(kind):
    for parts in (), ("42",), (AnswerKey,):
        with pytest.raises(InputError):
            kind(*parts)
    assert kind(lambda task, solution: 1 / 0)("", "").status == "undecided"


def test_an_async_verifier_works_inside_and_outside_a_loop(memory):
    async def is_four(task, solution):
        await asyncio.sleep(0)
        return solution.strip() == "4"

    async def inside():
        return [bool(memory.deposit("2 + 2?", each, verifier=is_four).entry_id) for each in "54"]

    assert asyncio.run(inside()) == [False, True]
    assert Program(AllOf(is_four))("", "print(4)") and not AnyOf(is_four)("", "5")


@pytest.mark.parametrize("schema", [PERSON, Person, pydantic.TypeAdapter(Person)], ids=["json", "model", "adapter"])
def test_a_schema_passes_only_whole_json_that_fits(schema):
    verifier = Schema(schema)
    assert verifier("", '{"age": 30}') and verifier("", 'Here:\n```json\n{"age": 30}\n```')
    wrong = ['{"age": 3}', "{}", '{"age": 30', '{"age": NaN}', '{"age": 3, "age": 30}', "[" * 100_000, "", "30"]
    assert {verifier("", each).status for each in wrong} == {"fail"}
    assert "age" in (feedback := verifier("", '{"age": 3}').feedback) and "18" not in feedback


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"format": "date-time"}, '"2020-01-02T03:04:05Z"', '"soon"'),
        ({"format": "uri"}, '"urn:a:b"', '"a b"'),
        ({"multipleOf": 0.01}, "19.99", "19.995"),
    ],
)
def test_formats_and_multiples_are_really_checked(schema, right, wrong):
    assert [Schema(schema)("", each).status for each in (right, wrong)] == ["pass", "fail"]


@pytest.mark.parametrize("schema", [{}, None, {"type": "thing"}, {"title": "x"}, {"$ref": "other.json"}], ids=str)
def test_an_unusable_schema_is_an_error_when_the_verifier_is_made(schema):
    with pytest.raises(InputError, match="schema"):
        Schema(schema)


def test_an_identity_changes_with_the_kind_and_every_setting():
    def made():
        key = AnswerKey("4")
        return [
            *(key, AnswerKey("5"), AnswerKey("4", tolerance=1), AnswerKey("4", literal=True), AnswerKey({"a": "4"})),
            *(MathCheck(equals="4"), MathCheck(solves="x = 4"), MathCheck(solves="x = 4", all_solutions=True)),
            *(Program(key), Program(AnswerKey("5")), Program(key, timeout=1), Schema(PERSON), Schema({"const": 4})),
            *(UnitTests("assert f()"), UnitTests("assert g()"), AllOf(key), AnyOf(key), AllOf(key, key)),
        ]

    identities = [each.identity for each in made()]
    assert len(set(identities)) == len(identities)
    assert all(each.identity.vouches_for(same) for each, same in zip(made(), identities, strict=True))


def test_a_verifier_that_holds_the_users_code_vouches_for_nothing():
    class Stricter(AnswerKey):
        pass

    own = saying("pass")
    for verifier in own, AllOf(own), Program(own), MathCheck(predicate=bool), Schema(Person), Stricter("4"):
        assert not Identity.of(verifier).vouches_for(Identity.of(verifier))


def test_a_declared_identity_spares_the_check_on_a_replay(memory):
    calls = []

    def verifier(task, solution):
        calls.append(verifier.identity.version)
        return Verdict("pass", "it is polite")

    verifier.identity = Identity.from_settings("polite", "1", ["please"])
    entry = memory.entry(memory.deposit("Ask.", "Please.", verifier=verifier).entry_id)
    assert (entry.verifier.kind, entry.checked) == ("polite", "it is polite")
    memory.solve("Ask.", verifier=verifier)
    verifier.identity = Identity.from_settings("polite", "2", ["please"])
    memory.solve("Ask.", verifier=verifier)
    assert calls == ["1", "2"]
