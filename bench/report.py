"""Times the variants of a comparison in interleaved order, and formats the results as a Markdown table."""

import math
import os
import platform
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .kubelet_cycle import KUBELET_CYCLE, generate_phases
from .repository import Repository
from .util import CORE_COUNT, GIB, MIB, VITRINE_BINARY, log_progress, run_command


class Timing(float):
    """A median duration in seconds, with the 95th percentile and the number of its samples."""

    p95: float
    sample_count: int

    @classmethod
    def from_samples(cls, samples: Sequence[float]) -> "Timing":
        timing = cls(statistics.median(samples))
        timing.p95 = sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
        timing.sample_count = len(samples)
        return timing


def measure_interleaved(
    variants: Mapping[str, Callable[[], float]], round_count: int, prepare_round: Callable[[], None] = lambda: None
) -> dict[str, Timing]:
    """Calls each of `variants` once a round, and returns the median of the durations that each one returned.

    The order of the variants rotates in each round, and dirty pages are flushed before each call. All launches of a
    round begin at the same phase of the kubelet's polling cycle, and the rounds cover that cycle evenly.
    """
    names = list(variants)
    samples: dict[str, list[float]] = {name: [] for name in names}

    for round_index, phase in enumerate(generate_phases(round_count)):
        KUBELET_CYCLE.launch_phase = phase
        prepare_round()

        first_index = round_index % len(names)
        for name in names[first_index:] + names[:first_index]:
            os.sync()
            seconds = variants[name]()
            samples[name].append(seconds)
            log_progress(f"  {name}: {seconds:.3f} s")

    return {name: Timing.from_samples(samples[name]) for name in names}


@dataclass(frozen=True)
class ReportLine:
    """One line of the result table. The fields are its columns."""

    label: str
    result: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    # None if the line has no target.
    is_target_met: bool | None = None
    sample_count: int = 1

    def to_markdown(self) -> str:
        met_text = {None: "", True: "yes", False: "**no**"}[self.is_target_met]
        cells = [self.label, self.result, self.baseline, self.ratio, self.target, met_text, str(self.sample_count)]
        return f"| {' | '.join(cells)} |"


def format_header() -> str:
    """Returns a description of the machine and the program versions, followed by the table's header."""
    model_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu_model = model_match[1] if model_match else platform.machine()
    memory_gib = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / GIB
    machine = f"{CORE_COUNT} cores of {cpu_model}, {memory_gib:.0f} GiB, Linux {platform.release()}"
    versions = [run_command(program, "--version").decode().strip() for program in (str(VITRINE_BINARY), "git")]
    return (
        f"{machine}; {', '.join(versions)}\n\n"
        "| Work | Vitrine | Baseline | Ratio | Target | Met | Runs |\n| --- | --- | --- | --- | --- | --- | --- |"
    )


def _format_seconds(seconds: float) -> str:
    if seconds < 0.01:
        return f"{seconds * 1000:.1f} ms"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s"


def format_duration(seconds: float) -> str:
    """Formats `seconds`. For a Timing, appends the 95th percentile in parentheses if it differs from the median."""
    if isinstance(seconds, Timing) and seconds.p95 != seconds:
        return f"{_format_seconds(seconds)} ({_format_seconds(seconds.p95)})"
    return _format_seconds(seconds)


def format_file_count(repository: Repository) -> str:
    file_count = len(repository.list_files())
    return "1 file" if file_count == 1 else f"{file_count:,} files"


def report_duration(label: str, seconds: float) -> ReportLine:
    sample_count = seconds.sample_count if isinstance(seconds, Timing) else 1
    return ReportLine(label, format_duration(seconds), sample_count=sample_count)


def report_duration_with_limit(label: str, seconds: float, limit_seconds: float, target: str) -> ReportLine:
    """The target is met if `seconds` is below `limit_seconds`. `target` is the text of the Target column."""
    return replace(report_duration(label, seconds), target=target, is_target_met=seconds < limit_seconds)


def report_comparison(label: str, seconds: float, baseline_label: str, baseline_seconds: float) -> ReportLine:
    """Compares `seconds` with `baseline_seconds`, without a target."""
    if seconds <= baseline_seconds:
        ratio = f"{baseline_seconds / seconds:.2f}x faster"
    else:
        ratio = f"{seconds / baseline_seconds:.2f}x as long"

    baseline = f"{baseline_label}: {format_duration(baseline_seconds)}"
    return replace(report_duration(label, seconds), baseline=baseline, ratio=ratio)


def report_speedup(
    label: str, seconds: float, baseline_label: str, baseline_seconds: float, min_speedup: float
) -> ReportLine:
    """The target is met if `baseline_seconds` is at least `min_speedup` times `seconds`."""
    line = report_comparison(label, seconds, baseline_label, baseline_seconds)
    target = "no slower" if min_speedup == 1 else f"{min_speedup:g}x faster"
    return replace(line, target=target, is_target_met=seconds * min_speedup <= baseline_seconds)


def report_overhead(
    label: str, seconds: float, baseline_label: str, baseline_seconds: float, max_ratio: float
) -> ReportLine:
    """The target is met if `seconds` is at most `max_ratio` times `baseline_seconds`."""
    line = report_comparison(label, seconds, baseline_label, baseline_seconds)
    return replace(line, target=f"within {max_ratio:g}x", is_target_met=seconds <= baseline_seconds * max_ratio)


def report_memory(label: str, size_bytes: int, limit_mib: int) -> ReportLine:
    """The target is met if `size_bytes` is below `limit_mib` MiB."""
    result = f"{size_bytes / MIB:.1f} MiB"
    return ReportLine(label, result, target=f"under {limit_mib} MiB", is_target_met=size_bytes < limit_mib * MIB)
