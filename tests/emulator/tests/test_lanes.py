"""The lanes that `gpu-check` holds a card to are the interpreter's, and ptxas takes the probes."""

import json
import subprocess

import tensor_lanes
from harness import NVCC, Case, fresh_driver, scratch


class Lanes(Case):
    def test_the_file_is_current(self):
        driver = fresh_driver()
        lanes = {
            probe.instruction: tensor_lanes.run(driver, probe) for probe in tensor_lanes.probes()
        }
        self.assertEqual(
            lanes, json.loads(tensor_lanes.RECORDED.read_text()), "see tensor_lanes.py --record"
        )

    def test_every_probe_assembles(self):
        for probe in tensor_lanes.probes():
            source = scratch("probe.ptx")
            source.write_text(probe.ptx())
            subprocess.run(
                [NVCC.with_name("ptxas"), "-arch=sm_90", source, "-o", scratch("cubin")], check=True
            )

    def test_exchanged_registers_fail_and_an_older_card_skips(self):
        recorded = json.loads(tensor_lanes.RECORDED.read_text())
        probe = next(probe for probe in tensor_lanes.probes() if "stmatrix" in probe.instruction)
        expected = recorded[probe.instruction]
        self.assertEqual(tensor_lanes.check(fresh_driver(), probe, expected)[0], "passed")
        self.assertEqual(tensor_lanes.check(fresh_driver(), probe, expected[::-1])[0], "failed")
        self.assertEqual(
            tensor_lanes.check(fresh_driver(card="sm_86"), probe, expected)[0], "skipped"
        )
