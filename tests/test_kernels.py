"""Rules that keep numba's cache from serving stale code, and fitters free of cluster code."""

import pkgutil
import subprocess
import sys
from importlib import import_module

from numba.core.dispatcher import Dispatcher

import farm


def test_a_kernel_calls_only_kernels_in_its_own_file():
    names = [module.name for module in pkgutil.walk_packages(farm.__path__, "farm.")]
    modules = [import_module(name) for name in names if name != "farm.__main__"]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)}
    assert kernels
    for kernel in kernels:
        function = kernel.py_func
        used = [function.__globals__.get(name) for name in function.__code__.co_names]
        homes = {each.py_func.__module__ for each in used if isinstance(each, Dispatcher)}
        if function.__qualname__ == function.__name__ and kernel.stats.cache_path:
            assert homes <= {function.__module__}, function
        else:  # it is not cached, or its cache is named after its whole folder
            assert {home.rpartition(".")[0] for home in homes} <= {function.__module__.rpartition(".")[0]}
        assert kernel.targetoptions["nogil"], function


def test_public_names_resolve_and_fitters_load_no_cluster_code():
    script = """
import sys, farm, farm.cli
assert "numpy" not in sys.modules, "farm --help has to stay quick"
farm.fit_spectrum, farm.fit_host, farm.fit_sed, farm.fit_relation, farm.predict, farm.correct
farm.SelectionFunction, farm.MagnitudePosterior
assert not {"distributed", "dask_jobqueue", "farm.engine"} & set(sys.modules)
assert all(getattr(farm, name) is not None for name in farm.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
