"""A GPU's start takes host memory, and is no leak."""

from tfrepro.diagnosis import growth
from tfrepro.model import Kind, Sample, Timeline

# Host memory, four times a second, while JAX started and compiled on an NVIDIA H100.
START = (24, 34, 52, 62, 161, 203, 246, 288, 472, 573, 620, 645, 700)


def leak(levels, device_mib):
    samples = [
        Sample(number / 4, mib, number / 4, 1, False, device_mib) for number, mib in enumerate(levels, 1)
    ]
    return growth.leak(Timeline(samples=tuple(samples)), "")


def test_the_start_of_a_gpu_is_no_leak():
    assert leak(START, device_mib=528) is None


def test_the_same_rise_counts_without_a_gpu():
    assert leak(START, device_mib=None).kind is Kind.MEMORY_GROWTH


def test_a_rise_that_outlasts_the_start_is_a_leak():
    found = leak([*START, *range(710, 1700, 10)], device_mib=528)
    assert found.details == {"mib_per_second": 40}
