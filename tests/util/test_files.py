"""Removing what untrusted code has left in its folder."""

import os

import pytest

from kvmemory.util.files import remove_tree

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")


def test_a_tree_of_any_depth_and_modes_is_removed_and_no_link_is_followed(tmp_path):
    outside, tree = tmp_path / "outside", tmp_path / "tree"
    outside.mkdir()
    (outside / "kept").touch()
    (outside / "kept").chmod(0o444)
    (tree / "locked").mkdir(parents=True)
    (tree / "locked" / "to-folder").symlink_to(outside)
    (tree / "locked" / "to-file").symlink_to(outside / "kept")
    parent = os.open(tree / "locked", os.O_RDONLY)
    for _ in range(1200):  # Deeper than Python recurses, and longer than a path may be.
        os.mkdir("deep", dir_fd=parent)
        child = os.open("deep", os.O_RDONLY, dir_fd=parent)
        os.fchmod(parent, 0)
        os.close(parent)
        parent = child
    os.close(parent)

    remove_tree(tree)

    assert not tree.exists()
    assert (outside / "kept").stat().st_mode & 0o777 == 0o444


def test_a_missing_tree_is_no_error_and_a_link_in_its_place_is_not_followed(tmp_path):
    (tmp_path / "outside" / "kept").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "outside")

    remove_tree(tmp_path / "missing")
    remove_tree(tmp_path / "link")

    assert (tmp_path / "outside" / "kept").is_dir()
