"""All that decides an ordinary replay, in one round trip."""

import json

from ...domain.stamp_keys import VERIFIER_KEY
from ..entries import COLUMNS, Glance, entry_of
from ..versions import Latest
from .database import FleetDatabase

_MOST_VERIFIERS = 64


class FleetGlances:
    def __init__(self, database: FleetDatabase) -> None:
        self._database = database
        schema = database.schema
        digest = f"{schema}.digest_of"
        current = f"{schema}.versions WHERE is_current = 1 AND {digest}(namespace) = {digest}(:namespace)"
        self._query = f"""
            SELECT {database.heading}, (
                SELECT json_object_agg(key, json_build_array(version, standing)) FROM (
                    SELECT key, version, standing FROM {current} AND key ^@ '{VERIFIER_KEY}' LIMIT {_MOST_VERIFIERS}
                ) AS verifiers
            ), newest.*
            FROM {schema}.kvmemory_store LEFT JOIN (
                SELECT (
                    SELECT json_agg(json_build_array(key, version, (
                        SELECT json_build_array(version, standing)
                        FROM {current} AND {digest}(key) = {digest}(stamps.key)
                    ))) FROM {schema}.stamps WHERE entry_id = id
                ), (SELECT body FROM {schema}.texts WHERE texts.number = text), earlier, {COLUMNS}
                FROM {schema}.entries WHERE key = :key ORDER BY certified_at DESC, number DESC LIMIT 1
            ) AS newest ON true
        """

    def take(self, namespace: str, key: str) -> Glance | None:
        """None for an entry with earlier turns, which take more reads."""
        row = self._database.alone(self._query, {"namespace": namespace, "key": key})
        if row is None:
            return None
        verifiers_json, stamps_json, body, earlier, *columns = row
        if earlier:
            return None
        verifiers = json.loads(verifiers_json) if verifiers_json else {}
        versions: dict[str, Latest | None] = {name: Latest(*latest) for name, latest in verifiers.items()}
        stamps = {}
        for name, version, latest in json.loads(stamps_json) if stamps_json else ():
            stamps[name] = version
            versions[name] = Latest(*latest) if latest else None
        newest = entry_of(columns, body, stamps, None) if columns[0] else None
        return Glance(newest, versions, len(verifiers) < _MOST_VERIFIERS, self._database.clock())
