import os
import subprocess
import sys

import pytest

from farm.engine.cores import available_cores


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/user.slice/me/shell", {"user.slice/me/shell/cpu.max": "max 100000"}, 64),
        ("0::/user.slice/me/shell", {"user.slice/me/cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", {"cpu,cpuacct/cpu.cfs_quota_us": "400000"}, 4),
        ("2:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, 64),
    ],
    ids=["no quota", "a login node's slice", "a container", "version 1", "version 1, no quota"],
)
def test_a_cpu_quota_limits_the_workers(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    for name, text in {"cgroup": membership, "cpu,cpuacct/cpu.cfs_period_us": "100000", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_cores(tmp_path / "cgroup", tmp_path) == cores


@pytest.mark.parametrize("module", ["farm.cli", "farm.engine.worker"])
def test_accelerate_is_held_to_one_thread_before_numpy_loads(module):
    script = f"""
import os, sys
def hook(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        print(os.environ["VECLIB_MAXIMUM_THREADS"], flush=True)
        os._exit(0)
sys.addaudithook(hook)
from {module} import main
main()
"""
    words = ["init", "broad-line"] if module == "farm.cli" else ["-", "--kind", "broad-line"]
    env = {**os.environ, "VECLIB_MAXIMUM_THREADS": "8"}
    assert subprocess.check_output([sys.executable, "-c", script, *words], env=env, text=True) == "1\n"
