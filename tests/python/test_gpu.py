import json
import os
import subprocess
import sys

import pytest
from bracket_engine import devices
from conftest import ROOT


def emulated(*words, **settings):
    if devices()["kernels"] is None:
        pytest.skip("NOT RUN: built without nvcc")
    library = subprocess.check_output([ROOT / "scripts/emulated", "--library"], text=True)
    settings["LD_LIBRARY_PATH"] = os.path.dirname(library)
    command = [sys.executable, *words]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_arrays_stay_on_the_gpu_and_streams_are_kept_in_order(tmp_path):
    done = emulated(ROOT / "tests/python/on_the_emulator.py", ENGINE_CACHE_DIR=str(tmp_path))
    assert done.stdout == "All is well.\n" and "warning" not in done.stderr


def test_devices_are_those_of_the_command_and_an_unusable_gpu_is_a_warning(engine):
    listed = json.loads(engine.run("devices --json"))
    assert devices().keys() == listed.keys() and devices()["kernels"] == listed["kernels"]
    program = "import bracket_engine as b; b.sweep([[0.0], [1.0]], [0, 1], verbose=False)"
    said = emulated("-c", program, EMULATOR_CARD="sm_75").stderr
    assert "RuntimeWarning: this machine has a GPU" in said and "ENGINE_CUDA_ARCH=sm_75" in said
