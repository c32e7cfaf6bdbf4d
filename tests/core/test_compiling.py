"""The compilation cache and its notice."""

import os
import subprocess
import sys

import pytest

from orion_core import warm_up

NOTICE = "Compiling the fitting code"
# The real kernels take too long to compile in a test. This one uses the same decorators.
SMALL_KERNEL = """
from orion_core.base.jit import compile_helper, compile_kernel

@compile_helper
def compute_square(x):
    return x * x

@compile_kernel
def compute_cube(x):
    return x * compute_square(x)

print(compute_cube(3))
"""


def start_python(*arguments, **environment):
    return subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_kernel_compiles_once_when_processes_start_concurrently(tmp_path):
    script, cache_directory = tmp_path / "cube.py", tmp_path / "cache"
    script.write_text(SMALL_KERNEL)
    processes = [start_python(script, NUMBA_CACHE_DIR=str(cache_directory)) for _ in range(3)]
    outputs, errors = zip(*(process.communicate() for process in processes), strict=True)
    assert outputs == ("27\n",) * 3
    assert "".join(errors).count(NOTICE) == 1
    assert len(list(cache_directory.rglob("*.nbc"))) == 1


def test_kernel_loads_from_read_only_cache(tmp_path):
    script, cache_directory = tmp_path / "cube.py", tmp_path / "cache"
    script.write_text(SMALL_KERNEL)
    assert NOTICE in start_python(script, NUMBA_CACHE_DIR=str(cache_directory)).communicate()[1]
    for path in cache_directory.rglob("*"):
        path.chmod(0o555)
    # Without this capability, root obeys file permissions too.
    prefix = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    run = subprocess.run([*prefix, sys.executable, script], env=environment, capture_output=True)
    assert (run.stdout, run.stderr) == (b"27\n", b"")


def test_cached_kernels_load_without_notice():
    warm_up()
    process = start_python("-c", "import orion_core; orion_core.warm_up(); print('ready')")
    assert process.communicate() == ("ready\n", "")


def test_kernel_runs_with_hint_when_cache_is_unwritable(tmp_path):
    script = tmp_path / "cube.py"
    script.write_text(SMALL_KERNEL)
    # Not even root can create a directory under a regular file.
    (tmp_path / "__pycache__").touch()
    process = start_python(script, HOME=str(script / "home"), XDG_CACHE_HOME="", NUMBA_CACHE_DIR="")
    output, errors = process.communicate()
    assert output == "27\n"
    assert "Set NUMBA_CACHE_DIR to a directory" in errors


@pytest.mark.parametrize(
    ("statement", "helper"),
    [("from helpers import apply_power", "apply_power"), ("import helpers", "helpers.apply_power")],
)
def test_kernel_recompiles_only_when_dependency_changes(tmp_path, statement, helper):
    (tmp_path / "helpers.py").write_text(
        "from orion_core.base.jit import compile_helper\n"
        "from constants import POWER\n"
        "@compile_helper\n"
        "def apply_power(x): return x**POWER\n"
    )
    script = tmp_path / "main.py"
    script.write_text(
        "from orion_core.base.jit import compile_kernel\n"
        f"{statement}\n"
        f"print(compile_kernel(lambda x: {helper}(x))(3))\n"
    )

    def run_script(constants):
        (tmp_path / "constants.py").write_text(constants)
        process = start_python("-B", script, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
        output, errors = process.communicate()
        return int(output), NOTICE in errors

    assert run_script("POWER = 2") == (9, True)
    assert run_script("POWER = 2\nUNRELATED = 1") == (9, False)
    assert run_script("POWER = 3") == (27, True)
