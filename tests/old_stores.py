"""Unpacks the stores that are kept for the released formats. `released.py` writes them."""

import gzip
import tarfile

from support import ROOT


def unpack_folder(folder, number):
    if number == 1:
        folder.mkdir()
        (folder / "memory.db").write_bytes(gzip.decompress((ROOT / "tests/store/format-1.db.gz").read_bytes()))
    else:
        with tarfile.open(ROOT / f"tests/store/format-{number}.tar.gz") as archive:
            archive.extractall(folder, filter="data")


def restore_fleet(fleet, number, scratch):
    with tarfile.open(ROOT / f"tests/store/fleet-{number}.tar.gz") as archive:
        archive.extractall(scratch / "backup", filter="data")
    fleet.restore(scratch / "backup")
