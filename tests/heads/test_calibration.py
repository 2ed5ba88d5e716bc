import numpy as np
import pytest

from afield.heads.calibration import fit_inverse_temperature
from afield.heads.head import IMPOSSIBLE, softmax


@pytest.mark.parametrize("temperature", [0.01, 1, 300])
def test_the_temperature_that_drew_the_labels_is_found(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 4))
    logits[:, 3] = 1e12 * IMPOSSIBLE
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    found = fit_inverse_temperature(logits * temperature, labels)
    assert found * temperature == pytest.approx(1, abs=0.07)


def test_a_few_faultless_rows_claim_no_certainty():
    labels = np.arange(8) % 2
    logits = 50.0 * np.eye(2)[labels]
    confidence = softmax(logits * fit_inverse_temperature(logits, labels)).max()
    assert 0.9 < confidence < 0.96
