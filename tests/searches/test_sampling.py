"""Which line the profiler's samples blame when the main thread only waits."""

import queue
import threading
import time

from tfrepro.worker import sampling


def test_a_wait_for_another_thread_goes_to_that_threads_line(monkeypatch):
    monkeypatch.setattr(sampling, "own_line", lambda frame: frame.f_code.co_name.partition("own_")[2])
    samples, results = sampling.Samples(), queue.Queue()

    def own_loader():
        while results.empty():
            time.sleep(0.001)

    def sample():
        deadline = time.monotonic() + 20
        while not samples.python["loader"] and time.monotonic() < deadline:
            time.sleep(0.01)
            samples.take()
        results.put(None)
        results.put(None)

    for target in (own_loader, sample):
        threading.Thread(target=target).start()
    results.get()
    assert samples.python["loader"]
