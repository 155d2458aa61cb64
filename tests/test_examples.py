"""The README's snippets and the examples, as a user runs them. The smaller model will do where no tool is called.

Their hosted model is scripted. tests/models/test_hosted.py has the test against a real server.
"""

import re

import pytest
from endpoint import completion
from support import LARGER_SMOLLM, ROOT, SMOLLM, on_hub, python


def example(name, *arguments, cwd):
    code = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    return python(code, ROOT / "examples" / f"{name}.py", *arguments, cwd=cwd)


def routes(printed):
    return re.findall(r"^(?:cold|graft|text|replay|family)\b(?: pass)?", printed, re.MULTILINE)


def readme_routes(count, endpoint, cwd):
    """Of its first snippets, which go on from each other."""
    endpoint.replies = [completion("The answer is 391.")]
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    assert max(each.count("\n") for each in snippets) <= 10
    code = "\n".join(snippets[:count]).replace("https://api.openai.com/v1", endpoint.url)
    runner = """
import ast, asyncio, sys
asyncio.run(eval(compile(sys.argv[1] + "\\nawait asyncio.sleep(0)", "README", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)))
"""
    return routes(python(runner, code, cwd=cwd))


def test_the_readme_begins_with_a_replay_for_a_hosted_model(tmp_path, endpoint):
    assert readme_routes(1, endpoint, tmp_path) == ["cold pass", "replay pass"]


@pytest.mark.real_model
def test_the_readmes_snippets_run_one_after_another(tmp_path, endpoint):
    on_hub(LARGER_SMOLLM)
    assert readme_routes(None, endpoint, tmp_path) == [
        "cold pass",
        "replay pass",
        "graft pass",
        "replay pass",
        "cold",
        "replay",
        "graft",
    ]


@pytest.mark.real_model
def test_the_plain_loop_learns_between_runs(tmp_path):
    first, second = (example("plain_loop", on_hub(SMOLLM), cwd=tmp_path) for _ in range(2))
    assert "graft" in first and "replay" in first
    assert "graft" not in second and "replay" in second


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("langchain_agent", "graft replay"),
        ("llamaindex_agent", "graft replay"),
        ("llamaindex_query", "cold replay cold"),
        ("coding_agent", "cold graft replay replay"),
    ],
)
def test_an_example_passes_by_the_routes_that_it_is_there_to_show(tmp_path, name, expected):
    on_hub(LARGER_SMOLLM)
    assert routes(example(name, cwd=tmp_path)) == [f"{route} pass" for route in expected.split()]


def test_a_family_of_queries_takes_only_cities_that_the_database_has(tmp_path, tiny_folder):
    quoted, near_miss, inserted = example("text_to_sql", tiny_folder, cwd=tmp_path).splitlines()
    assert routes(quoted) == routes(inserted) == ["family"] != routes(near_miss)
    assert quoted.endswith("'L''Aquila' [(40,)]") and inserted.endswith("'Graz' [(25,)]")


def test_a_plan_hands_over_before_a_write_unless_it_may_write(tmp_path):
    printed = example("side_effects", cwd=tmp_path)
    assert re.findall(r"pass, (\d+) model calls", printed) == ["3", "3", "3", "2", "0"]


def test_the_hosted_example(tmp_path, endpoint):
    endpoint.replies = [completion("It is Paris.")]
    assert routes(example("hosted_model", SMOLLM, endpoint.url, cwd=tmp_path)) == ["cold", "replay"]
