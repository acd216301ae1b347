"""Hold memory on a device, work there and then hang, with TensorFlow or with the vendor's runtime alone."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import Any, Callable

WORK_S = 3.0  # NVML averages utilisation over as much as a second
PATTERN = 0x5A5A5A5A
_CUDA = {
    "files": "libcuda.so.1 nvcuda.dll",
    "start": "cuInit",
    "count": "cuDeviceGetCount",
    "device": "cuDeviceGet",
    "bus": "cuDeviceGetPCIBusId",
    "allocate": "cuMemAlloc_v2",
    "fill": "cuMemsetD32_v2",
    "read": "cuMemcpyDtoH_v2",
}
_HIP = {
    "files": "libamdhip64.so libamdhip64.so.7 libamdhip64.so.6 libamdhip64.so.5 /opt/rocm/lib/libamdhip64.so",
    "start": "hipInit",
    "count": "hipGetDeviceCount",
    "device": "hipDeviceGet",
    "bus": "hipDeviceGetPCIBusId",
    "allocate": "hipMalloc",
    "fill": "hipMemsetD32",
    "read": "hipMemcpyDtoH",
}


class WithTensorFlow:
    def __init__(self, backend: str) -> None:
        import tensorflow as tf

        if tf.__version__.startswith("1."):
            tf.compat.v1.enable_eager_execution()
        tf.config.set_soft_device_placement(False)
        self._tf, self._device = tf, "/CPU:0" if backend == "cpu" else "/GPU:0"

    def hold(self, mib: int) -> None:
        with self._tf.device(self._device):
            self._held = self._tf.ones((mib, 1 << 18))

    def work(self) -> bool:
        with self._tf.device(self._device):
            return float(self._tf.reduce_max(self._held)) == 1

    def block(self) -> None:
        with self._tf.device("/CPU:0"):
            self._tf.queue.FIFOQueue(1, "float32").dequeue()


class WithPython:
    def hold(self, mib: int) -> None:
        pass

    def work(self) -> bool:
        return True

    def block(self) -> None:
        threading.Event().wait()


class WithRuntime(WithPython):
    """CUDA's driver API comes with the driver. HIP has the same calls under other names."""

    def __init__(self, backend: str) -> None:
        self._names = _CUDA if backend == "cuda" else _HIP
        self._library = _load(self._names["files"].split())
        count, device, bus = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(32)
        self._call("start", 0)
        self._call("count", ctypes.byref(count))
        self._call("device", ctypes.byref(device), 0)
        self._call("bus", bus, len(bus), device)
        print(f"GPUs: {count.value}, the first at {bus.value.decode()}")
        if backend == "cuda":  # HIP makes its context by itself
            context = ctypes.c_void_p()
            self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
            self._call("cuCtxSetCurrent", context)

    def hold(self, mib: int) -> None:
        self._address, self._words = ctypes.c_void_p(), mib << 18
        self._call("allocate", ctypes.byref(self._address), ctypes.c_size_t(mib << 20))

    def work(self) -> bool:
        word = ctypes.c_uint32()
        self._call("fill", self._address, PATTERN, ctypes.c_size_t(self._words))
        self._call("read", ctypes.byref(word), self._address, ctypes.c_size_t(4))
        return word.value == PATTERN

    def _call(self, job: str, *arguments: Any) -> None:
        name = self._names.get(job, job)
        status = getattr(self._library, name)(*arguments)
        if status:
            raise RuntimeError(f"{name} failed with error {status}")


def _load(files: list[str]) -> ctypes.CDLL:
    errors = []
    for file in files:
        try:
            return ctypes.CDLL(file)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def run(step: Callable[..., None], backend: str, using: str, mib: int, hang: bool) -> None:
    """The first step holds an eighth of `mib`, and the others all of it."""
    holder: WithTensorFlow | WithPython
    if using == "tensorflow":
        holder = WithTensorFlow(backend)
    elif using == "runtime":
        holder = WithRuntime(backend)
    else:
        holder = WithPython()
    work_s = WORK_S if hang else 0
    for amount, seconds in ((mib // 8, 0), (mib, work_s)):
        holder.hold(amount)
        until = time.monotonic() + seconds
        while holder.work():
            if time.monotonic() >= until:
                break
        else:
            raise ArithmeticError("the device gave back other values than it was given")
        step()
    if hang:
        holder.block()
