"""Runs the `farm` command as a user does."""

import json
import subprocess
import sys

FARM = [sys.executable, "-P", "-m", "farm"]


def farm_command(*words, status=0, **options):
    """The finished process, which must have exited with `status`."""
    done = subprocess.run([*FARM, *map(str, words)], capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stderr
    return done


def farm_json(*words, **options):
    return json.loads(farm_command(*words, "--json", **options).stdout)


def refusal(*words, **options):
    """The one plain message of a command that refuses its input."""
    done = farm_command(*words, status=2, **options)
    assert "Traceback" not in done.stderr
    assert done.stdout == ""
    return done.stderr
