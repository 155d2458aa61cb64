"""Starts PostgreSQL and SeaweedFS on loopback, for trying a fleet and for its tests. It needs only Python.

python3 scripts/servers.py             prints the variables to export, and serves until Ctrl-C
python3 scripts/servers.py COMMAND...  runs the command with those variables set
python3 scripts/servers.py --install   installs what the tests lack: SeaweedFS with micromamba, and PostgreSQL,
                                       PgBouncer, Chromium and the tools for an emulated Arm with apt-get

Their data is in a temporary folder, and goes when they stop.
"""

import base64
import hashlib
import hmac
import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

SEAWEEDFS = Path(__file__).resolve().parent.parent / ".venv" / "seaweedfs"
HOST, NAME = "127.0.0.1", "kvmemory"
# By the program that each has, Debian's packages.
_PACKAGES = {
    "initdb": "postgresql",
    "pgbouncer": "pgbouncer",
    "chromium": "chromium",
    "qemu-aarch64": "qemu-user",
    "aarch64-linux-gnu-ld": "binutils-aarch64-linux-gnu",
}
_START_SECONDS = 90
_IS_ROOT = sys.platform != "win32" and os.geteuid() == 0


def find(program: str) -> str | None:
    """Debian keeps PostgreSQL's programs off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda each: -float(each.parent.name))
    folders = [*debian, SEAWEEDFS / "bin", *os.get_exec_path(), "/usr/sbin"]
    return shutil.which(program, path=os.pathsep.join(map(str, folders)))


def missing() -> list[str]:
    programs = {"PostgreSQL": "initdb", "SeaweedFS": "weed"}
    return [name for name, program in programs.items() if sys.platform == "win32" or not find(program)]


def install() -> None:
    packages = [package for program, package in _PACKAGES.items() if not find(program)]
    if packages and shutil.which("apt-get"):
        apt = [*([] if _IS_ROOT else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        subprocess.run([*apt, "update"])
        subprocess.run([*apt, "install", "--no-install-recommends", *packages], check=True)
    elif "PostgreSQL" in missing():
        sys.exit("Install PostgreSQL's server, and put initdb on the PATH.")
    elif packages:
        print(f"Some tests are skipped until you put {' and '.join(packages)} on the PATH.", file=sys.stderr)
    if "SeaweedFS" in missing():
        if not shutil.which("micromamba"):
            sys.exit("Install micromamba, or put SeaweedFS's program weed on the PATH.")
        channel = "--override-channels", "--channel", "conda-forge"
        subprocess.run(["micromamba", "create", "-qy", "--prefix", SEAWEEDFS, *channel, "seaweedfs"], check=True)


class Server:
    """One that can be stopped, and started again with its data and on its port."""

    def __init__(self, folder: Path, command: list[Any], is_ready: Callable[[], bool], **options: Any) -> None:
        self.log, self._command, self._is_ready = folder / "log", command, is_ready
        self._options: dict[str, Any] = options | {
            "cwd": folder,
            "stdin": subprocess.DEVNULL,
            "start_new_session": True,
        }
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{self._command[0]} did not start:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.05)

    def stop(self) -> None:
        """As a crash does: no server gets to tidy up."""
        if sys.platform != "win32" and self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()


class Servers:
    def __init__(self, folder: Path, *, quick: bool = False) -> None:
        """A `quick` database outlives its own crash but not the machine's, and is not fit for benchmarks."""
        self._quick = quick
        self.password, self.secret = secrets.token_hex(12), secrets.token_hex(12)
        self.database_port, self.s3_port, self.pooler_port, *self._ports = _free_ports(10)
        self._folder = folder
        self.database, self.objects = self._postgres(folder / "postgres"), self._seaweed(folder / "seaweedfs")

    @property
    def url(self) -> str:
        return f"postgresql://{NAME}:{self.password}@{HOST}:{self.database_port}/postgres"

    @property
    def variables(self) -> dict[str, str]:
        return {
            "KVMEMORY_STORE": self.url,
            "KVMEMORY_BLOCKS": f"s3://{NAME}/blocks",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.s3_port}",
            "AWS_ACCESS_KEY_ID": NAME,
            "AWS_SECRET_ACCESS_KEY": self.secret,
        }

    @contextmanager
    def pooling(self) -> Iterator[str]:
        """Runs PgBouncer in transaction mode, and gives the database's URL through that."""
        folder = Path(tempfile.mkdtemp(prefix="pgbouncer-", dir=self._folder))
        (folder / "users").write_text(f'"{NAME}" "{self.password}"')
        # Each transaction goes to the connection that has been idle longest, so whatever outlives one shows.
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={self.database_port} auth_user={NAME}\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.pooler_port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
            "max_client_conn = 500\nserver_login_retry = 0\n"
        )
        command = [find("pgbouncer"), "pgbouncer.ini"]
        pooler = Server(folder, command, lambda: _is_listening(self.pooler_port), **_unprivileged(folder))
        try:
            pooler.start()
            yield self.url.replace(f":{self.database_port}/", f":{self.pooler_port}/")
        finally:
            pooler.stop()

    def remove_sockets(self) -> None:
        """SeaweedFS puts these where it likes."""
        for port in self._ports:
            for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                path.unlink(missing_ok=True)

    def _postgres(self, folder: Path) -> Server:
        folder.mkdir(mode=0o700)
        (folder / "password").write_text(_hashed_once(self.password) if self._quick else self.password)
        user = _unprivileged(folder)
        flags = f"-D data -U {NAME} --pwfile password --auth scram-sha-256 --encoding UTF8 --no-locale --no-sync"
        subprocess.run([f"{find('initdb')}", *flags.split()], cwd=folder, stdout=subprocess.DEVNULL, check=True, **user)
        address = "-h", HOST, "-p", str(self.database_port)
        asking = [f"{find('pg_isready')}", "-q", *address]
        command = [find("postgres"), "-D", "data", *address, "-k", ""]
        if self._quick:
            command += "-c", "fsync=off", "-c", "full_page_writes=off"
        return Server(folder, command, lambda: subprocess.run(asking).returncode == 0, **user)

    def _seaweed(self, folder: Path) -> Server:
        folder.mkdir(mode=0o700)
        rights = {NAME: ["Admin", "Read", "List", "Write"], "reader": ["Read", "List"]}
        users = [
            {"name": name, "actions": actions, "credentials": [{"accessKey": name, "secretKey": self.secret}]}
            for name, actions in rights.items()
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": users}))
        names = [f"{part}.port{kind}" for part in ("filer", "master", "volume") for kind in ("", ".grpc")]
        ports = dict(zip([*names, "s3.port.grpc"], self._ports, strict=True)) | {"s3.port": self.s3_port}
        flags = f"""
            server -dir=. -ip={HOST} -ip.bind={HOST} -s3 -s3.config=s3.json -s3.port.iceberg=0 -master.telemetry=false
            -filer.localSocket=filer.socket -s3.localSocket=s3.socket -master.volumeSizeLimitMB=1024 -volume.max=64
            -master.raftHashicorp
        """
        command = [find("weed"), *flags.split(), *(f"-{name}={port}" for name, port in ports.items())]
        return Server(folder, command, self._takes_objects)

    def _takes_objects(self) -> bool:
        """The first write makes the bucket's folder. The second waits for it to have a volume, for up to 15 seconds."""
        probe = f"http://{HOST}:{self._ports[0]}/buckets/{NAME}/ready"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError):
            socket.create_connection((HOST, self.s3_port), 1).close()
            for method, body in ("PUT", b"?"), ("PUT", b"?"), ("DELETE", None):
                direct.open(urllib.request.Request(probe, body, method=method), timeout=30).close()
            return True
        return False


@contextmanager
def running(*, quick: bool = False) -> Iterator[Servers]:
    with tempfile.TemporaryDirectory(prefix="kvmemory-servers-") as folder, ExitStack() as stack:
        Path(folder).chmod(0o711)
        servers = Servers(Path(folder), quick=quick)
        stack.callback(servers.remove_sockets)
        for server in servers.database, servers.objects:
            stack.callback(server.stop)
            server.start()
        yield servers


def _hashed_once(password: str) -> str:
    """As PostgreSQL stores it. Its own 4,096 rounds would slow every connection, and a random password needs none."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", password.encode(), salt, 1)
    client_key, server_key = (hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key"))
    parts = salt, hashlib.sha256(client_key).digest(), server_key
    return "SCRAM-SHA-256$1:{}${}:{}".format(*(base64.b64encode(part).decode() for part in parts))


def _unprivileged(folder: Path) -> dict[str, Any]:
    """PostgreSQL and PgBouncer refuse root. Gives the folder to another user, and returns Popen's options."""
    if not _IS_ROOT:
        return {}
    for path in folder, *folder.iterdir():
        shutil.chown(path, "nobody")
    return {"user": "nobody", "extra_groups": []}


def _is_listening(port: int) -> bool:
    with suppress(OSError), socket.create_connection((HOST, port), 1):
        return True
    return False


def _free_ports(count: int) -> list[int]:
    """Below those that the system hands to clients, one of which could else take a stopped server's port."""
    ports: set[int] = set()
    while len(ports) < count:
        with suppress(OSError), socket.socket() as probe:
            probe.bind((HOST, port := 20_000 + secrets.randbelow(12_000)))
            ports.add(port)
    return list(ports)


def main(*command: str) -> int:
    if sys.platform == "win32":
        sys.exit("This starts and stops the servers as POSIX processes. Use WSL.")
    if command == ("--install",):
        install()
        return 0
    if command and command[0].startswith("-"):
        sys.exit(__doc__)
    if missing():
        sys.exit(f"{' and '.join(missing())} cannot be found. Run this with --install.")
    for ending in signal.SIGTERM, signal.SIGHUP:
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running() as servers:
        if command:
            if not shutil.which(command[0]):
                sys.exit(f"There is no command {command[0]}.")
            return subprocess.run(command, env=os.environ | servers.variables).returncode
        print(*(f"export {name}={shlex.quote(each)}" for name, each in servers.variables.items()), sep="\n", flush=True)
        print("Both servers are running. Ctrl-C stops them.", file=sys.stderr)
        signal.pause()
    return 130


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
