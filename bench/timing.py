"""Kernel time, from PyTorch's profiler, so that no implementation's host code counts."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

Contenders = Mapping[str, Callable[[], object]]

ROUNDS = 3
CALLS = 4
REST_SECONDS = 0.02
MARKER = "spin_kernel"


def kernel_microseconds(contenders: Contenders) -> dict[str, list[float]]:
    """Returns the median time of each kernel that a call launches, in their order.

    Contenders take turns, each after the same rest, so that all meet the same clocks and temperature.
    """
    for run in contenders.values():
        run()
    turns = [name for _ in range(ROUNDS) for name in contenders]
    with profile(activities=[ProfilerActivity.CUDA]) as recording:
        for name in turns:
            torch.cuda.synchronize()
            time.sleep(REST_SECONDS)
            for _ in range(CALLS):
                torch.cuda._sleep(1)  # A kernel that marks where each call begins.
                contenders[name]()
        torch.cuda.synchronize()
    events = [event for event in recording.events() if event.device_type == DeviceType.CUDA]
    calls: list[list[float]] = []
    covered_until = 0.0
    for event in sorted(events, key=lambda event: event.time_range.start):
        if MARKER in event.name:
            calls.append([])
        else:  # Time in which two kernels overlap counts once.
            calls[-1].append(max(event.time_range.end - max(event.time_range.start, covered_until), 0))
        covered_until = max(covered_until, event.time_range.end)
    if len(calls) != len(turns) * CALLS:
        raise RuntimeError(f"the profiler recorded {len(calls)} of {len(turns) * CALLS} calls")
    by_name = defaultdict(list)
    for index, kernels in enumerate(calls):
        by_name[turns[index // CALLS]].append(kernels)
    return {name: [statistics.median(times) for times in zip(*runs, strict=True)] for name, runs in by_name.items()}
