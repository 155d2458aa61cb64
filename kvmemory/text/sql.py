"""SQL as text: finds the statement in a reply and the values in a statement, and writes a value safely.

A `dialect` is one of sqlglot's, or None if it is unknown. sqlglot is loaded only once a text looks like SQL.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from .code_blocks import blocks

if TYPE_CHECKING:
    from sqlglot import exp

    from .sql_parsing import Statement

MAX_CHARACTERS = 20_000

_VERBS = "select", "insert", "update", "delete"
_OPENING = re.compile(r"(?:[\s(]|--[^\n]*+|/\*(?s:.*?)\*/)*+(select|with|insert|update|delete)\b", re.IGNORECASE)
_LABEL = re.compile(r"|whole|\w*sql\w*|postgres|duckdb")
_INLINE_CODE = re.compile(r"(`++)(?:sql\s)?\s*+(.*[^`\s])\s*+\1", re.DOTALL | re.IGNORECASE)
_MARKS_OF_CODE = re.compile(r"[*=(;<>_]")
# "select one from the list" is valid SQL, in which `list` is an alias of the table `the`.
_DETERMINERS = frozenset({"the", "an", "my", "your", "our", "his", "her", "their", "this", "that", "these", "those"})
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!\w)")
_VALUE = "<value>"
_INTRICATE = re.compile(r"""["`\[\\$#\0]|--|/[*/]|'\s+'""")
_PLAIN_VALUE = re.compile(r"(?P<prefix>\w)?'(?:[^']|'')*+'|(?<![\w.])[0-9]++(?![\w.])")


@dataclass(frozen=True)
class Literal:
    """A string with its quotes, or a number without its sign."""

    start: int
    end: int
    value: str
    is_number: bool
    # The table and the column that it is compared with. Unquoted names are in lower case, and a table keeps its
    # schema. If the column may be in any of several tables, they are joined by ",".
    column: tuple[str, str] | None
    # "exact", "folded" if case does not count, "like" for a pattern, or "" if there is no column.
    comparison: str


def query_in(text: str, dialect: str | None = None) -> tuple[int, int] | None:
    """The span of the one statement that the text is, or holds in a fenced block. It is one that `scan` can read."""
    if not any(map(text.lower().__contains__, _VERBS)):
        return None
    spans = [(start, end) for start, end in code_spans(text) if _is_statement(_blanked(text[start:end]), dialect)]
    return spans[0] if len(spans) == 1 else None


def code_spans(text: str) -> list[tuple[int, int]]:
    """Where SQL could stand, without the space around it: in blocks of no other language, or else in the whole text."""
    spans = []
    for block in blocks(text) or []:
        if _LABEL.fullmatch(block.label):
            start, end = block.span
            code = text[start:end]
            start, end = end - len(code.lstrip()), start + len(code.rstrip())
            inline = _INLINE_CODE.fullmatch(text, start, end)
            if start < end:
                spans.append(inline.span(2) if inline else (start, end))
    return spans


def scan(sql: str, dialect: str | None) -> tuple[list[Literal], str] | None:
    """The literals in order, and an outline without them, comments, spacing, the case of bare words or a final ";".

    None unless it is one query, INSERT, UPDATE or DELETE, of at most 20,000 characters and 20 levels of parentheses,
    that sqlglot parses with at most 50 nodes tried for each token. Strings with a prefix or in dollar quotes are part
    of the outline.
    """
    blanked = _blanked(sql)  # So that statements that differ only in their values are parsed once.
    if blanked != sql and (scanned := _scan(blanked, dialect)):
        literals, outline = scanned
        starts = [match.start() for match in _PLAIN_VALUE.finditer(blanked)]
        if starts == [literal.start for literal in literals]:
            return list(map(_moved, literals, _PLAIN_VALUE.finditer(sql))), outline
    scanned = _scan(sql, dialect)
    return scanned and (list(scanned[0]), scanned[1])


def _blanked(sql: str) -> str:
    """With the same plain value everywhere, if it has no quoting or comment that only a parser can follow."""
    if len(sql) > MAX_CHARACTERS or _INTRICATE.search(sql):
        return sql
    return _PLAIN_VALUE.sub(lambda match: match[0] if match["prefix"] else "1" if match[0].isdigit() else "'x'", sql)


def _moved(literal: Literal, match: re.Match[str]) -> Literal:
    value = match[0] if literal.is_number else match[0][1:-1].replace("''", "'")
    return replace(literal, start=match.start(), end=match.end(), value=value)


@lru_cache(maxsize=256)
def _scan(sql: str, dialect: str | None) -> tuple[list[Literal], str] | None:
    from .sql_columns import comparison_of
    from .sql_parsing import parse

    # MySQL alone reads the first as a quote within a string, and runs what follows the second.
    is_ambiguous = (dialect is None and "\\'" in sql) or (dialect in (None, "mysql") and "/*!" in sql)
    statement = None if is_ambiguous else parse(sql, dialect)
    if statement is None:
        return None
    nodes = _value_nodes(sql, statement, dialect)
    literals: list[Literal] = []
    outline: list[str] = []
    for token in statement.tokens:
        start, end, kind = token.start, token.end + 1, token.token_type.name
        is_number = kind == "NUMBER" and bool(_NUMBER.match(sql, start))
        is_string = kind == "STRING" and sql[start] in "'\"" and not _has_prefix(sql, start)
        if not (is_number or is_string or (kind == "IDENTIFIER" and start in nodes)):
            is_verbatim = kind == "IDENTIFIER" or kind.endswith("STRING")
            outline.append(sql[start:end] if is_verbatim else " ".join(token.text.upper().split()))
            continue
        found = comparison_of(nodes[start]) if start in nodes else None
        if is_number and outline[-1] == "." and sql[start - 1] == ".":  # sqlglot reads .5 as two tokens.
            start -= len(outline.pop())
        value = sql[start:end] if is_number else token.text
        literals.append(Literal(start, end, value, is_number, *(found or (None, ""))))
        outline.append(_VALUE)
    return literals, " ".join(outline)


def without_comments(sql: str, dialect: str | None) -> str:
    """A comment between two tokens becomes a space. Text without one, or that is not one statement, stays as it is."""
    from .sql_parsing import parse

    statement = parse(sql, dialect) if _INTRICATE.search(sql) else None
    if statement is None:
        return sql
    parts, end = [], statement.tokens[0].start
    for token in statement.tokens:
        gap = sql[end : token.start]
        end = token.end + 1
        parts += [" " if gap.strip() else gap, sql[token.start : end]]
    semicolon = re.match(r"\s*;", sql[end:])
    return "".join(parts) + (semicolon[0] if semicolon else "")


def quoted(value: str, dialect: str | None) -> str | None:
    """A string literal. None for NUL, and for a backslash in an unknown dialect, since MySQL reads it as an escape."""
    from sqlglot import exp

    if "\0" in value or (dialect is None and "\\" in value):
        return None
    try:
        value.encode()
        return exp.Literal.string(value).sql(dialect=dialect)
    except ValueError:  # Half a surrogate pair, or no dialect of sqlglot's.
        return None


@lru_cache(maxsize=256)
def _is_statement(code: str, dialect: str | None) -> bool:
    opening = _OPENING.match(code)
    if not opening or (opening[1].istitle() and not _MARKS_OF_CODE.search(code)):
        return False
    from sqlglot import exp

    from .sql_parsing import parse

    statement = parse(code, dialect)
    if statement is None:
        return False
    tree = statement.tree
    tables = list(tree.find_all(exp.Table))
    if any(table.alias and table.name.lower() in _DETERMINERS for table in tables):
        return False
    # sqlglot takes much that no database would, such as "update me", "delete my email" and "select one".
    if isinstance(tree, exp.Update | exp.Select) and not tree.expressions:
        return False
    if isinstance(tree, exp.Insert):
        return bool(tree.expression or tree.args.get("default"))
    if isinstance(tree, exp.Delete):
        return bool(tree.this)
    return bool(tables or tree.find(exp.From) or not tree.find(exp.Column, exp.Star))


def _has_prefix(sql: str, start: int) -> bool:
    return bool(re.search(r"(?<!\w)(?:[BENRX]|U&|_\w+)\Z", sql[max(start - 12, 0) : start], re.IGNORECASE))


def _value_nodes(sql: str, statement: "Statement", dialect: str | None) -> dict[int, "exp.Expr"]:
    """By where they start.

    SQLite reads "text" as a string if no column has that name. It is taken for one here if everything in double quotes
    is compared with a column that has none, as the statement's author then does not quote names that way.
    """
    from sqlglot import exp

    from .sql_columns import compared_column

    nodes: dict[int, exp.Expr] = {}
    strings: dict[int, exp.Expr] = {}
    quotes_names = dialect not in (None, "sqlite")
    for node in statement.tree.find_all(exp.Literal, exp.Identifier):
        start = node.meta.get("start")
        if start is None:
            continue
        if isinstance(node, exp.Literal):
            nodes[start] = node
        elif sql[start] == '"' and isinstance(node.parent, exp.Column) and not node.parent.table:
            compared = compared_column(node.parent)
            quotes_names |= not compared or compared[0].this.quoted
            strings[start] = node.parent
        elif sql[start] == '"':
            quotes_names |= not isinstance(node.parent, exp.Alias)
    return nodes if quotes_names else nodes | strings
