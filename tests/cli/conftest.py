import json
import logging
import os
import subprocess
import sys
from contextlib import chdir

import pytest
from click.testing import CliRunner

from kvmemory.cli import main


def in_a_new_process(arguments, stdin, **options):
    options = {"stderr": subprocess.PIPE, "env": os.environ | {"HF_HUB_OFFLINE": "1"}} | options
    command = [sys.executable, "-m", "kvmemory", *arguments]
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, timeout=300, **options)
    return done.returncode, done.stdout, done.stderr or b""


def in_this_process(arguments, stdin, cwd="."):
    with pytest.MonkeyPatch.context() as patch, chdir(cwd), CliRunner().isolation(stdin) as (output, errors, _):
        patch.setattr(sys, "argv", ["kvmemory", *map(str, arguments)])
        patch.setattr(logging.getLogger("kvmemory"), "handlers", [])  # `main` adds one each time.
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        with pytest.raises(SystemExit) as ending:
            main()
        sys.stdout.flush()
        sys.stderr.flush()
        return ending.value.code, output.getvalue(), errors.getvalue()


@pytest.fixture
def run(store):
    """Runs the command. A process takes a second to start, so it gets one only with `process`, `env` or `stderr`."""

    def run(*arguments, status=0, stdin=b"", process=False, **options):
        start = in_a_new_process if process or options.keys() & {"env", "stderr"} else in_this_process
        exit_status, output, errors = start([arguments[0], "--store", store, *arguments[1:]], stdin, **options)
        assert exit_status == status, errors
        if "--json" in arguments:
            return json.loads(output)
        return (output + errors).decode()

    return run
