"""A user's own database, on SQLite or PostgreSQL."""

import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass

SHOP = """
CREATE TABLE people (id integer PRIMARY KEY, name text, city text, age integer);
INSERT INTO people VALUES (1, 'Ada', 'Paris', 36), (2, 'O''Brien', 'PARIS', 36), (3, 'Émile', 'Oslo', 50),
    (4, 'Zed', NULL, 20);
CREATE TABLE orders (id integer, total real, note text);
INSERT INTO orders VALUES (1, 2.5, '100%'), (1, 4, 'a*[é]^'), (3, 4, 'Ada');
CREATE VIEW buyers AS SELECT name FROM people JOIN orders USING (id);
CREATE VIEW buyer_count AS SELECT count(*) AS n FROM buyers;
"""


@dataclass
class UsersDatabase:
    place: str
    fleet: object = None

    @classmethod
    def shop(cls, request, tmp_path):
        """For a fixture whose parameter is "sqlite" or "postgres"."""
        if request.param == "sqlite":
            database = cls(str(tmp_path / ("a #shop?.db" if os.name == "posix" else "a #shop.db")))
        else:
            fleet = request.getfixturevalue("fleet")
            database = cls(str(fleet), fleet)
            database.change(f"CREATE SCHEMA {fleet.schema}")
        database.change(SHOP)
        return database

    def change(self, script):
        if self.fleet:
            self.fleet.sql(script)
        else:
            with closing(sqlite3.connect(self.place)) as connection:
                connection.executescript(f"PRAGMA synchronous = OFF; {script}")
