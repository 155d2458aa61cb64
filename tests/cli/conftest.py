import json
import os
import subprocess
import sys

import pytest


@pytest.fixture
def run(store):
    def run(*arguments, status=0, stdin=b"", **options):
        command = [sys.executable, "-m", "kvmemory", arguments[0], "--store", store, *arguments[1:]]
        options = {"stderr": subprocess.PIPE, "env": os.environ | {"HF_HUB_OFFLINE": "1"}} | options
        done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, timeout=300, **options)
        assert done.returncode == status, done.stderr
        if "--json" in arguments:
            return json.loads(done.stdout)
        return (done.stdout + (done.stderr or b"")).decode()

    return run
