"""Parses one SQL statement with sqlglot, within limits and in silence. Importing this loads sqlglot, which is slow."""

import logging
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from sqlglot import Dialect, exp
from sqlglot.tokenizer_core import Token, TokenType

from .sql import MAX_CHARACTERS

MAX_DEPTH = 20
# The parser backtracks, and some chains of joins would take it years.
_NODES_PER_TOKEN = 50
# For an unknown dialect: the standard, then names in `backticks` or [brackets], then PostgreSQL's operators.
_GUESSES = "", "sqlite", "postgres"

_is_parsing = ContextVar("is_parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda record: not _is_parsing.get())


@dataclass(frozen=True)
class Statement:
    """It is cached, so nothing may change it. The tokens lack the final semicolon."""

    tokens: list[Token]
    tree: exp.Expr


@dataclass(frozen=True)
class Word:
    """A token in upper case with any quotes, or "()" for all that a pair of parentheses holds."""

    text: str
    start: int
    end: int


def parse(sql: str, dialect: str | None) -> Statement | None:
    """None unless it is one query, INSERT, UPDATE or DELETE."""
    if len(sql) > MAX_CHARACTERS or "\0" in sql:
        return None
    for guess in [dialect] if dialect else _GUESSES:
        if statement := _parse(sql, guess):
            return statement
    return None


def tokenize(sql: str, dialect: str | None) -> list[Token] | None:
    try:
        return Dialect.get_or_raise(dialect).tokenize(sql)
    except Exception:
        return None


def outer_words(sql: str, dialect: str) -> list[Word] | None:
    """A statement's own words, without parentheses around the whole. None if a quote or comment is not closed."""
    tokens = tokenize(sql, dialect)
    if tokens is None:
        return None
    tokens = [token for token in tokens if token.token_type is not TokenType.SEMICOLON]
    while True:
        words: list[Word] = []
        depth = 0
        for token in tokens:
            end = token.end + 1
            if depth:
                words[-1] = Word("()", words[-1].start, end)
            else:
                words.append(Word(" ".join(sql[token.start : end].upper().split()), token.start, end))
            depth += (token.token_type is TokenType.L_PAREN) - (token.token_type is TokenType.R_PAREN)
        if [word.text for word in words] != ["()"]:
            return words
        tokens = tokens[1:-1]


def called_names(sql: str) -> list[str] | None:
    """Whatever PostgreSQL could take for a function's name, as in f(x) or x.f. None if that cannot be told."""
    tokens = tokenize(sql, "postgres")
    if tokens is None or any(sql[token.start : token.start + 3].upper() == 'U&"' for token in tokens):
        return None
    names = [before.text for before, after in pairwise(tokens) if after.token_type is TokenType.L_PAREN]
    names += [after.text for before, after in pairwise(tokens) if before.token_type is TokenType.DOT]
    return sorted({*names, *map(str.lower, names)})


@lru_cache(maxsize=64)
def _parse(sql: str, dialect: str) -> Statement | None:
    tokens = tokenize(sql, dialect) or []
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        tokens.pop()
    if not tokens or _depth(tokens) > MAX_DEPTH or any(token.token_type is TokenType.SEMICOLON for token in tokens):
        return None
    was_parsing = _is_parsing.set(True)
    try:
        parser = Dialect.get_or_raise(dialect).parser(max_nodes=_NODES_PER_TOKEN * len(tokens))
        [tree] = parser.parse(list(tokens), sql)
    except Exception:  # On odd text it raises more than its own errors.
        return None
    finally:
        _is_parsing.reset(was_parsing)
    is_statement = isinstance(tree, exp.Query | exp.Values | exp.Insert | exp.Update | exp.Delete)
    return Statement(tokens, tree) if tree and is_statement else None


def _depth(tokens: list[Token]) -> int:
    depth = deepest = 0
    for token in tokens:
        depth += (token.token_type is TokenType.L_PAREN) - (token.token_type is TokenType.R_PAREN)
        deepest = max(deepest, depth)
    return deepest
