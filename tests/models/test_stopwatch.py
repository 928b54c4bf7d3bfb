"""Looking inside an epoch."""

import numpy as np

import cfnumba as cf
from cfnumba.models.koren.driver.stopwatch import STAGES, epoch_parts
from tests.samples import Costly


class WithCostly(cf.SGDModel):
    def terms(self):
        return [cf.terms.Biases(γ=0.01), Costly(γ=1e-5)]


def test_the_time_goes_to_the_term_that_takes_it_and_the_fit_is_the_same():
    ratings, model = cf.make_ratings(20_000), WithCostly(n_epochs=6, n_jobs=1)
    with epoch_parts() as seconds:
        profiled = model.fit(ratings).costly_biases_
    assert set(seconds) <= {"Biases", "Costly", "waiting", *STAGES}
    assert seconds["Costly"] > seconds.get("Biases", 0)
    np.testing.assert_allclose(model.fit(ratings).costly_biases_, profiled, atol=1e-6)
