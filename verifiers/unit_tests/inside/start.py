"""Loads this folder as a package, without the packages around it, and runs one side: `start.py SIDE ARGUMENT...`."""

import os
import sys

if __name__ == "__main__":
    package = sys.modules["_kvmemory"] = type(sys)("_kvmemory")
    package.__path__ = [__file__.rpartition("/")[0]]
    __import__(f"_kvmemory.{sys.argv[1]}", fromlist=["main"]).main(*sys.argv[2:])
    os._exit(0)
