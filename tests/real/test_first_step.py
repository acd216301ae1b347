"""A first step that got slower, on real TensorFlow."""

import pytest

from tfrepro.investigations.explaining import speed
from tfrepro.investigations.explaining.inspector import Inspector
from tfrepro.model import Cost, Culprit, Measure, Ratio, Shift

pytestmark = [pytest.mark.tensorflow, pytest.mark.long]


def test_slow_tracing_is_put_down_to_its_layer(investigate):
    source = """
        import os, time
        import numpy as np
        from tensorflow import keras
        slow = keras.layers.Lambda(lambda x: time.sleep(3 * ("BAD" in os.environ)) or x, (2,), name="slow")
        keras.Sequential([keras.Input((2,)), slow]).predict(np.ones((8, 2)), batch_size=2)
    """
    investigation = investigate(source, new_variables={"BAD": "1"})
    [[witness]] = investigation.sampler.sample(investigation.jobs()[:1], 1)
    cost = Cost(Ratio(Measure.FIRST_STEP, Shift.SLOWER, 0.2, 3.2, None, None, (3, 3)), 0.1, "old")
    found = speed.slower(Inspector(investigation, witness), cost)
    first = found.suspects[0]
    assert found.first_step
    assert (first.kind, first.layer, str(first.place)) == (Culprit.TRACING, "slow", "job.py:4")
