"""Looking inside an epoch."""

import numpy as np

import cfnumba as cf
from cfnumba.models.koren.driver.stopwatch import STAGES, epoch_parts


class Slow(cf.Term):
    b = cf.weights("slow_biases_", "users")

    def score(self, u, i, row):
        return self.b[u]

    def update(self, u, i, row, e):
        for _ in range(300):
            self.b[u] += self.γ * (np.sin(e) - self.b[u])


class WithSlow(cf.SGDModel):
    def terms(self):
        return [cf.terms.Biases(γ=0.01), Slow(γ=1e-5)]


def test_the_time_goes_to_the_term_that_takes_it_and_the_fit_is_the_same():
    ratings, model = cf.make_ratings(20_000), WithSlow(n_epochs=6, n_jobs=1)
    with epoch_parts() as seconds:
        profiled = model.fit(ratings).slow_biases_
    assert set(seconds) <= {"Biases", "Slow", "waiting", *STAGES}
    assert seconds["Slow"] > seconds.get("Biases", 0)
    np.testing.assert_allclose(model.fit(ratings).slow_biases_, profiled, atol=1e-6)
