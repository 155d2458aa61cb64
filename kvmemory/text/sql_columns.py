"""Finds the stored column that a value in a parsed statement is compared with."""

from collections.abc import Iterator

from sqlglot import exp

_EQUALITIES = exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Is
_PATTERNS = exp.Like, exp.ILike, exp.Glob, exp.SimilarTo
# How many subqueries a column is followed through. A recursive one would have no end.
_MOST_HOPS = 8

# The tables that may hold a column, and its name in them.
Origin = tuple[list[str], str]


def comparison_of(value: exp.Expr) -> tuple[tuple[str, str], str] | None:
    """The table and the column, and how they are compared: "exact", "folded" or "like"."""
    found = compared_column(value)
    if found is None:
        return None
    column, comparison = found
    query = column.find_ancestor(exp.Select, exp.Update, exp.Delete)
    origin = _origin(query, column.table.lower(), _name(column.this), _MOST_HOPS) if query else None
    return ((",".join(origin[0]), origin[1]), comparison) if origin else None


def compared_column(value: exp.Expr) -> tuple[exp.Column, str] | None:
    is_folded = False
    while value.parent and (_folds(value.parent) or isinstance(value.parent, exp.Paren)) and value.arg_key == "this":
        value = value.parent
        is_folded |= _folds(value)
    test = value.parent
    if test and isinstance(test.parent, exp.Update | exp.OnConflict):  # SET a = 1 is parsed as a comparison.
        return None
    if isinstance(test, _EQUALITIES):
        other = test.expression if value.arg_key == "this" else test.this
    elif isinstance(test, (exp.In, *_PATTERNS)) and value.arg_key != "this":
        other = test.this
    else:
        return None
    while _folds(other) or isinstance(other, exp.Paren):
        is_folded |= _folds(other)
        other = other.this
    if not isinstance(other, exp.Column) or not isinstance(other.this, exp.Identifier):
        return None
    return other, "like" if isinstance(test, _PATTERNS) else "folded" if is_folded else "exact"


def _folds(node: exp.Expr) -> bool:
    if isinstance(node, exp.Collate):
        return bool(node.expression.name.upper() == "NOCASE")
    return isinstance(node, exp.Lower | exp.Upper)


def _name(identifier: exp.Expr) -> str:
    return identifier.name if identifier.args.get("quoted") else identifier.name.lower()


def _is_named(source: exp.Expr) -> bool:
    return isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)


def _table_name(table: exp.Expr) -> str:
    return ".".join(_name(table.args[part]) for part in ("db", "this") if isinstance(table.args.get(part), exp.Expr))


def _origin(query: exp.Expr, qualifier: str, name: str, hops: int) -> Origin | None:
    sources = [source for source in _sources(query) if qualifier in ("", source.alias_or_name.lower())]
    if not sources:
        outer = query.find_ancestor(exp.Select, exp.Update, exp.Delete)
        return _origin(outer, qualifier, name, hops) if outer else None
    tables: list[str] = []
    for source in sources:
        derived = _with_table(source) or source
        if derived.alias_column_names or not hops:  # Its columns are renamed by their places.
            return None
        if _is_named(derived):
            tables.append(_table_name(derived))
            continue
        inner = derived.this.unnest() if isinstance(derived, exp.CTE | exp.Subquery) else None
        if not isinstance(inner, exp.Select):
            return None
        for selected in inner.selects:
            column = selected.unalias()
            if selected.is_star:
                passed_on = _origin(inner, column.text("table").lower(), name, hops - 1)
                if not passed_on or passed_on[1] != name:
                    return passed_on
                tables += passed_on[0]
            elif selected.alias_or_name.lower() == name.lower():
                if not isinstance(column, exp.Column):
                    return None
                return _origin(inner, column.table.lower(), _name(column.this), hops - 1)
    return (list(dict.fromkeys(tables)), name) if tables else None


def _sources(node: exp.Expr) -> Iterator[exp.Expr]:
    """What a statement reads from, or what is joined to a table."""
    parts = [node.args.get("from_"), *(node.args.get("joins") or ())]
    sources = [part.this for part in parts if part]
    if isinstance(node, exp.Update | exp.Delete):
        sources = [node.this, *(node.args.get("using") or ()), *sources]
    for source in filter(None, sources):
        while isinstance(source, exp.Subquery) and isinstance(source.this, exp.Table):  # A join in parentheses.
            source = source.this
        yield source
        yield from _sources(source)


def _with_table(source: exp.Expr) -> exp.Expr | None:
    if not _is_named(source) or source.args.get("db"):
        return None
    inside: exp.Expr | None = None
    node: exp.Expr | None = source
    while node:
        inside = node if isinstance(node, exp.CTE) else inside
        clause = node.args.get("with_")
        for table in clause.expressions if clause else ():
            if table is inside and not node.args["with_"].args.get("recursive"):
                break  # It sees only those before it.
            if table.alias.lower() == source.name.lower():
                return table  # type: ignore[no-any-return]
        node = node.parent
    return None
