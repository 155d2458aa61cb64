"""A store on the real servers, with ways to look at it from outside."""

import re
import secrets
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from kvmemory.store.fleet import blocks

# Tests of a slow bucket put this back. For the others, a busy machine must not pass for an outage.
FETCH_SECONDS = blocks._FETCH_SECONDS


def read_description_once():
    """Each memory has a boto3 session of its own, and each of those would parse the description of S3 again."""
    import boto3
    import botocore.session

    botocore.session.create_loader = cache(botocore.session.create_loader)
    boto3.Session("unused", "unused").client("s3", "us-east-1")


@cache
def s3_client(servers):
    import boto3

    given = servers.variables
    keys = {"aws_access_key_id": given["AWS_ACCESS_KEY_ID"], "aws_secret_access_key": given["AWS_SECRET_ACCESS_KEY"]}
    return boto3.client("s3", endpoint_url=given["AWS_ENDPOINT_URL"], region_name="us-east-1", **keys)


class Fleet(str):
    """It is the store's URL. Each has a schema and a prefix of its own, which go with the servers."""

    @classmethod
    @contextmanager
    def new(cls, servers, cache, monkeypatch, url=None):
        """Workers reach the database by that `url`, if it is given. These methods always go straight to it."""
        name = f"test_{secrets.token_hex(6)}"
        fleet = cls(f"{url or servers.url}?options=-csearch_path%3D{name}")
        fleet.direct = f"{servers.url}?options=-csearch_path%3D{name}"
        fleet.servers, fleet.schema, fleet.cache, fleet.blocks = servers, name, cache, f"s3://kvmemory/{name}"
        own = {"KVMEMORY_BLOCKS": fleet.blocks, "KVMEMORY_DISK_CACHE": str(cache), "AWS_EC2_METADATA_DISABLED": "true"}
        for variable, value in (servers.variables | own).items():
            monkeypatch.setenv(variable, value)
        for variable in "KVMEMORY_STORE", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_SESSION_TOKEN":
            monkeypatch.delenv(variable, raising=False)
        monkeypatch.setattr(blocks, "_FETCH_SECONDS", (60.0, 60.0))
        yield fleet
        # A test need not close its memories, and the server takes only so many connections.
        fleet.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'kvmemory'")

    def empty(self):
        self.sql(f"DROP SCHEMA IF EXISTS {self.schema} CASCADE")
        for each in self.objects():
            each.unlink()

    def connect(self):
        import psycopg

        return psycopg.connect(self.direct, autocommit=True)

    def sql(self, statement):
        with self.connect() as db:
            return cursor.fetchall() if (cursor := db.execute(statement)).description else []

    def rows(self):
        with self.connect() as db:
            tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [self.schema]).fetchall()
            return {name: sorted(db.execute(f"SELECT * FROM {name}"), key=repr) for (name,) in tables}

    def set_clock(self, moment):
        """The server's clock cannot be set, so the function that reads it is replaced."""
        self.sql(f"CREATE OR REPLACE FUNCTION clock() RETURNS bigint LANGUAGE sql AS 'SELECT {int(moment * 1e6)}'")

    def objects(self):
        pages = s3_client(self.servers).get_paginator("list_objects_v2")
        found = (page.get("Contents", ()) for page in pages.paginate(Bucket="kvmemory", Prefix=f"{self.schema}/"))
        return [Stored(each["Key"], self, each["Size"], each["LastModified"]) for page in found for each in page]

    def dump(self, *flags):
        dump = self._client("pg_dump", "--no-owner", "--schema", self.schema, *flags)
        return re.sub(r"(?m)^\\(un)?restrict .*", "", dump)  # An older psql does not know these.

    def back_up(self, folder):
        """The dump names the schema `backed_up`, so that it can be restored into any."""
        (folder / "dump.sql").write_text(self.dump().replace(self.schema, "backed_up"), "utf-8")
        for each in self.objects():
            (path := folder / each.key.partition("/")[2]).parent.mkdir(exist_ok=True)
            path.write_bytes(each.read_bytes())

    def restore(self, folder):
        dump = (folder / "dump.sql").read_text("utf-8").replace("backed_up", self.schema)
        self._client("psql", "-qX", "-v", "ON_ERROR_STOP=1", given=dump)
        for path in folder.glob("*/*.safetensors"):
            Stored(f"{self.schema}/{path.relative_to(folder)}", self).write_bytes(path.read_bytes())

    def _client(self, program, *flags, given=""):
        from servers import find

        return subprocess.check_output([find(program), *flags, self.direct], input=given, encoding="utf-8")

    def cached(self):
        return sorted(each for each in self.cache.rglob("*") if each.is_file())


@dataclass(frozen=True, order=True)
class Stored:
    """An object, with the methods of a file. Changing it also empties this worker's cache, which would hide that."""

    key: str
    fleet: Fleet
    size: int = field(default=0, compare=False)
    changed: object = field(default=None, compare=False)

    def read_bytes(self):
        return s3_client(self.fleet.servers).get_object(Bucket="kvmemory", Key=self.key)["Body"].read()

    def write_bytes(self, data):
        s3_client(self.fleet.servers).put_object(Bucket="kvmemory", Key=self.key, Body=data)
        shutil.rmtree(self.fleet.cache, ignore_errors=True)

    def unlink(self):
        s3_client(self.fleet.servers).delete_object(Bucket="kvmemory", Key=self.key)
        shutil.rmtree(self.fleet.cache, ignore_errors=True)
