"""Synchronizes launches with the kubelet's polling cycle.

The kubelet polls its containers once a second, so a launch takes up to one second longer depending on the phase of that
cycle at which it begins. With random phases, the medians of two identical variants differ by 10% after dozens of runs.
"""

import random
import time
from dataclasses import dataclass


def generate_phases(count: int) -> list[float]:
    """Returns `count` evenly spaced values in [0, 1), with a random offset and in random order."""
    offset = random.random()
    return [(index + offset) / count for index in random.sample(range(count), count)]


@dataclass
class KubeletCycle:
    # The Unix time at which the latest workload started. A workload that has an init container starts just after a
    # poll, so this time marks phase 0.
    last_workload_start_time: float = 0
    # The offset into the cycle, in seconds, at which the next launch begins.
    launch_phase: float = 0

    def wait_for_launch_phase(self) -> None:
        time.sleep((self.last_workload_start_time + self.launch_phase - time.time()) % 1)


KUBELET_CYCLE = KubeletCycle()
