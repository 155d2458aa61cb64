"""Objects in an S3-compatible store. Every call has a deadline, and every failure is `Unreachable` with its cause."""

import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from typing import Any, TypeVar

from ...domain.errors import InputError, StoreError, missing_extra
from ...util.forks import renew_in_children
from ..blocks import Unreachable

REQUEST_SECONDS = 10.0
# After a deadline has passed, calls fail at once and for the same cause, so that an outage does not slow every graft.
_RESTING_SECONDS = 5.0
_AT_ONCE = 8
_PIECE_BYTES = 2**18
_URL = re.compile(r"(?i:s3)://([\w.-]{1,255})(/[^?#@\0-\x1f]{0,800})?")
_CREDENTIALS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and what they may do."

T = TypeVar("T")


class Bucket:
    """Its endpoint, region and credentials come from where the AWS tools look for them."""

    def __init__(self, url: object) -> None:
        found = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
        if not found:
            raise InputError(
                "blocks is not of the form s3://bucket/prefix. Give the endpoint in AWS_ENDPOINT_URL, and the "
                "credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if find_spec("boto3") is None:  # Importing it is left to the first request, since a replay makes none.
            raise StoreError(missing_extra("A bucket", "fleet", ImportError("No module named 'boto3'")))
        self._name, self._prefix = found[1], "".join(f"{part}/" for part in (found[2] or "").split("/") if part)
        self.url = f"s3://{self._name}/{self._prefix}".rstrip("/")
        self.is_known = False
        # Until when calls fail at once, and with what.
        self._rest: tuple[float, str] = 0.0, ""
        self.renew()
        renew_in_children(self)

    def renew(self) -> None:
        self._client: Any = None
        self._lock = threading.Lock()

    def fetch(self, sizes: Mapping[str, int], seconds: float) -> dict[str, "bytes | Unreachable | None"]:
        """Several at once, and at most a byte more than each should have. None for one that is missing."""
        deadline = time.monotonic() + seconds

        def get(key: str, client: Any) -> bytes | None:
            try:
                body = client.get_object(Bucket=self._name, Key=self._prefix + key)["Body"]
            except client.exceptions.NoSuchKey:
                return None
            pieces, left = [], sizes[key] + 1
            with closing(body):
                while left and (piece := body.read(min(left, _PIECE_BYTES))):
                    if time.monotonic() > deadline + REQUEST_SECONDS:
                        raise TimeoutError
                    pieces.append(piece)
                    left -= len(piece)
            return b"".join(pieces)

        return dict(zip(sizes, self._run([partial(get, key) for key in sizes], seconds), strict=True))

    def put(self, key: str, data: bytes) -> None:
        self._call(lambda client: client.put_object(Bucket=self._name, Key=self._prefix + key, Body=data))

    def delete(self, keys: Sequence[str]) -> None:
        """One at a time, since servers disagree on the checksum that deleting many at once needs."""

        def delete(key: str, client: Any) -> None:
            client.delete_object(Bucket=self._name, Key=self._prefix + key)

        for failure in self._run([partial(delete, key) for key in keys], REQUEST_SECONDS):
            if failure is not None:
                raise failure

    def keys(self, under: str) -> Iterator[list[str]]:
        """A page at a time."""
        asked = {"Bucket": self._name, "Prefix": self._prefix + under}
        while True:
            page = self._call(lambda client: client.list_objects_v2(**asked))
            yield [listed["Key"].removeprefix(self._prefix) for listed in page.get("Contents", ())]
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def require_reachable(self) -> None:
        self._call(lambda client: client.list_objects_v2(Bucket=self._name, Prefix=self._prefix, MaxKeys=1))
        self.is_known = True

    def require_known(self) -> None:
        """Before a write. Some servers make a bucket when it is written to, which would hide a wrong name."""
        if not self.is_known:
            self.require_reachable()

    def close(self) -> None:
        client, self._client, self.is_known, self._rest = self._client, None, False, (0.0, "")
        if client is not None:
            client.close()

    def _call(self, request: Callable[[Any], T]) -> T:
        (found,) = self._run([request], REQUEST_SECONDS)
        if isinstance(found, Unreachable):
            raise found
        return found

    def _run(self, requests: Sequence[Callable[[Any], T]], seconds: float) -> list[T | Unreachable]:
        """In threads, since a client's time-outs restart with every byte. They start no request after the deadline."""
        rests_until, why = self._rest
        if time.monotonic() < rests_until:
            return [Unreachable(why)] * len(requests)
        futures: list[Future[T]] = [Future() for _ in requests]
        queue = iter([*zip(requests, futures, strict=True)])

        def work(client: Any) -> None:
            for request, future in queue:
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(request(client))
                    except Exception as error:
                        future.set_exception(error)
                        for future in futures:
                            future.cancel()

        try:
            client = self._connect()
            for _ in requests[:_AT_ONCE]:
                threading.Thread(target=work, args=[client], daemon=True).start()
        except Exception as error:  # botocore raises several kinds for wrong settings.
            return [self._explain(error)] * len(requests)
        wait(futures, seconds)
        is_late = not all(future.done() for future in futures)
        errors = [future.exception() for future in futures if not future.cancel() and future.done()]
        failure = self._explain(next(filter(None, errors), TimeoutError(f"it took more than {seconds:.3g} seconds")))
        if is_late:
            self._rest = time.monotonic() + _RESTING_SECONDS, str(failure)
        return [e.result() if e.done() and not e.cancelled() and not e.exception() else failure for e in futures]

    def _connect(self) -> Any:
        import boto3
        from botocore.config import Config

        with self._lock:
            if self._client is None:
                config = Config(
                    connect_timeout=REQUEST_SECONDS,
                    read_timeout=REQUEST_SECONDS,
                    retries={"mode": "standard", "total_max_attempts": 2},
                    max_pool_connections=8 * _AT_ONCE,
                    # Not every server knows the newer checksums, and each block has its own.
                    request_checksum_calculation="when_required",
                    response_checksum_validation="when_required",
                )
                self._client = boto3.Session().client("s3", config=config)
            return self._client

    def _explain(self, error: BaseException) -> Unreachable:
        response = getattr(error, "response", None)
        code = str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""
        if code == "NoSuchBucket":
            return self._unreachable(f"the bucket {self._name} does not exist", "Create it, or check its name.")
        if code in ("InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied", "ExpiredToken", "401", "403"):
            return self._unreachable(f"its credentials were refused ({code})", _CREDENTIALS)
        if "Credential" in type(error).__name__:
            self._client = None  # So that they are looked for again.
            return self._unreachable("no credentials were found", _CREDENTIALS)
        # A client's error may quote a URL or a header, and either can hold a secret.
        cause = re.sub(r"\S*@|(?<=header value).*", "", " ".join(str(error).split()))[:300].rstrip(".")
        return self._unreachable(cause or type(error).__name__, "Check the server and AWS_ENDPOINT_URL.")

    def _unreachable(self, cause: str, advice: str) -> Unreachable:
        return Unreachable(f"Cannot use {self.url}: {cause}. {advice}")
