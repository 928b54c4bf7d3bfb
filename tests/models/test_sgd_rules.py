"""The epoch kernel against the literal rules, from the same start and in the same order."""

import copy
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.jit.sparse import Rows
from cfnumba.models.koren.driver import match_finder, schedule, training
from cfnumba.models.koren.driver.matches import Neighborhood
from tests.reference.sgd import Koren, Time

N_USERS, N_ITEMS, DAY = 14, 21, 86_400
COMMON = {
    "n_epochs": 3,
    "normalize": False,
    "learning_rate_decay": 0.8,
    "learning_rate_bias": 0.02,
    "reg_bias": 0.3,
}
FACTORS = COMMON | {"n_factors": 11, "learning_rate": 0.03, "reg": 0.2, "init_std": 0.3}
SUMS = FACTORS | {"reg_implicit": 0.5}
NEIGHBORS = {"k": 5, "shrinkage": 2, "learning_rate_neighbors": 0.02, "reg_neighbors": 0.4}
TIME = {
    "n_bins": 4,
    "learning_rate_day": 0.03,
    "learning_rate_bin": 0.01,
    "learning_rate_drift": 0.002,
    "reg_day": 0.1,
    "reg_bin": 0.6,
    "reg_drift": 3.0,
}
EQUATION_9 = COMMON | NEIGHBORS | {"k": None}
EQUATION_8 = EQUATION_9 | {"normalize_sums": False}
EQUATION_7 = EQUATION_8 | {"learn_biases": False}
KORENS_BASELINE = cf.Baseline(reg_user=10, reg_item=25)


class FreeExponent(cf.SVDpp):
    exponent: float = -0.7

    def terms(self):
        *others, usual = super().terms()
        return [*others, cf.terms.ImplicitSum(usual.γ, usual.λ, exponent="exponent")]


MODELS = {
    "plain factorisation": cf.SVD(**FACTORS, biased=False),
    "svd": cf.SVD(**FACTORS),
    "asymmetric": cf.AsymmetricSVD(**SUMS, leave_own_out=False),
    "asymmetric, own left out": cf.AsymmetricSVD(**SUMS, leave_own_out=True),
    "svd++": cf.SVDpp(**SUMS),
    "equation 10": cf.GlobalNeighborhood(**COMMON, **NEIGHBORS),
    "equation 10, wide": cf.GlobalNeighborhood(**COMMON, **NEIGHBORS | {"k": 100}),
    "equation 10 without c": cf.GlobalNeighborhood(**COMMON, **NEIGHBORS, use_implicit=False),
    "equation 9": cf.GlobalNeighborhood(**EQUATION_9),
    "equation 8": cf.GlobalNeighborhood(**EQUATION_8),
    "equation 7": cf.GlobalNeighborhood(**EQUATION_7),
    "equation 6": cf.GlobalNeighborhood(**EQUATION_7, use_implicit=False),
    "integrated": cf.Integrated(**SUMS, **NEIGHBORS),
    "integrated, every item": cf.Integrated(**SUMS, **NEIGHBORS | {"k": None}),
    "asymmetric, Koren's baseline": cf.AsymmetricSVD(**SUMS, baseline=KORENS_BASELINE),
    "integrated, Koren's baseline": cf.Integrated(**SUMS, **NEIGHBORS, baseline=KORENS_BASELINE),
    "svd++, another exponent": FreeExponent(**SUMS),
    "time": cf.TimeSVDpp(**SUMS, **TIME),
}


def make_rows(seed):
    """N(u) is larger than R(u). User 0 and item 0 have no rating, and user 1 has just one row."""
    rng = np.random.default_rng(seed)
    present = rng.random((N_USERS, N_ITEMS)) < 0.6
    present[1], present[1, 3], present[0], present[2] = False, True, True, True
    users, items = np.nonzero(present)
    rated = ((rng.random(len(users)) < 0.75) & (users > 0) & (items > 0)) | (users == 1)
    ratings = np.where(rated, rng.integers(1, 6, len(users)), np.nan)
    times = DAY * rng.choice([12_100, 12_101, 12_130, 12_160, 12_200], len(users))
    return pd.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})


@pytest.fixture
def starts(monkeypatch):
    """Each training run as it stood before its first epoch."""
    recorded, prepare = [], training.Training.__init__

    def record(run, *arguments, **options):
        prepare(run, *arguments, **options)
        first = {name: array.astype(float) for name, array in run.learned().items()}
        recorded.append((run.schedule, first, copy.deepcopy(run.rng)))

    monkeypatch.setattr(training.Training, "__init__", record)
    return recorded


def reference_for(model, rows, first):
    settings, weights = model.get_params(deep=False), rows.get("importance")
    baseline = center = copy.copy(model.baseline or cf.Baseline()).fit(rows, sample_weight=weights)
    if "leave_own_out" in settings and model.baseline is None:
        center = cf.Baseline(reg_user=40.0).fit(rows)
    rows = rows.assign(residual=rows.rating - center.predict(rows, clip=False))
    by_user = [rows[rows.user == u] for u in range(N_USERS)]
    biased = float(settings.get("biased", True))
    koren = Koren(
        mean=biased * baseline.global_mean_,
        user_biases=biased * baseline.user_biases_.astype(float),
        item_biases=biased * baseline.item_biases_.astype(float),
        residuals=[dict(own.dropna().set_index("item").residual) for own in by_user],
        known=[set(own.item) for own in by_user],
        use_c=settings.get("use_implicit", True),
        normalize=settings.get("normalize_sums", True),
        exponent=settings.get("exponent", -0.5),
    )
    if n_factors := settings.get("n_factors"):
        koren.q = first["item_factors_"]
        if "leave_own_out" in settings:
            koren.x = np.zeros_like(koren.q)
        else:
            koren.p = first["user_factors_"]
        if "reg_implicit" in settings:
            koren.y = np.zeros_like(koren.q)
    if settings.get("k"):
        koren.neighbors = [row[row >= 0].tolist() for row in model.neighbors_]
    elif "k" in settings:
        koren.neighbors = [set(range(N_ITEMS)) - {i} for i in range(N_ITEMS)]
    if "n_bins" in settings:
        koren.time = Time([list(own.time // DAY) for own in by_user], model.n_bins, n_factors)
    return koren


def rates_for(model, epoch):
    settings = model.get_params()
    if not (settings.get("biased", True) and settings.get("learn_biases", True)):
        settings["learning_rate_bias"] = 0
    names = {
        "bias": ("learning_rate_bias", "reg_bias"),
        "factor": ("learning_rate", "reg"),
        "implicit": ("learning_rate", "reg_implicit"),
        "neighbor": ("learning_rate_neighbors", "reg_neighbors"),
    } | {step: (f"learning_rate_{step}", f"reg_{step}") for step in ("day", "bin", "drift")}
    pace = model.learning_rate_decay**epoch
    return {
        step: (pace * settings[rate], settings[reg])
        for step, (rate, reg) in names.items()
        if reg in settings
    }


def waves_of(plan, rng):
    """For each wave, its ratings in the order of their updates, and all its pairs as scattered."""
    n_blocks = plan.n_blocks

    def pairs(wave, first_run, n_runs):
        rows = slice(plan.cell_starts[first_run], plan.cell_starts[first_run + n_runs])
        users = plan.slot_users[wave * plan.wave_size + plan.local_users[rows].astype(int)]
        return list(zip(users, plan.slot_items[plan.items[rows]], strict=True))

    gray_code = [n ^ n // 2 for n in range(n_blocks)]
    for wave in rng.permutation(plan.n_waves):
        runs = [
            2 * ((wave * n_blocks + (block ^ code)) * n_blocks + block)
            for code, block in product(gray_code, range(n_blocks))
        ]
        ratings = [pair for run in runs for pair in pairs(wave, run, 1)]
        yield ratings, [pair for run in reversed(runs) for pair in pairs(wave, run, 2)]


def assert_matches_reference(model, rows, plan, first, rng, private_sums=False):
    koren = reference_for(model, rows, first)
    rated = rows.dropna().set_index(["user", "item"])
    weights = rated.get("importance", pd.Series(1, rated.index))
    for epoch in range(model.n_epochs):
        rates, own_out = rates_for(model, epoch), getattr(model, "leave_own_out", False)
        errors = {}
        for pairs, stored in waves_of(plan, rng):
            if private_sums:
                koren.start_wave({user for user, _ in stored})
            for pair in pairs:
                rating, day = rated.rating[pair], rated.time[pair] // DAY
                weight = weights[pair] / weights.mean()
                errors[pair] = koren.learn(*pair, rating, day, rates, own_out, weight)
            if private_sums:
                koren.end_wave(stored)
        assert sorted(errors) == sorted(rated.index)
        assert model.history_.train_rmse[epoch] == pytest.approx(
            np.sqrt(np.mean(np.square(list(errors.values())))), rel=1e-4
        )

    first = 0 if getattr(model, "biased", True) else 1  # With no factors, that model gives μ.
    pairs = [(u, i) for u in range(first, N_USERS) for i in range(first, N_ITEMS)]
    for day in 12_130, 12_145, 17_000:
        asked = pd.DataFrame(pairs, columns=["user", "item"]).assign(time=day * DAY)
        expected = [koren.predict(u, i, day) for u, i in pairs]
        np.testing.assert_allclose(model.predict(asked, clip=False), expected, atol=1e-4)
    lists = model.recommend(n=N_ITEMS, include_seen=True, min_ratings=0)  # At the latest time.
    lists = lists[(lists.user >= first) & (lists.item >= first)]
    last_day = rows.time.max() // DAY
    expected = [koren.predict(u, i, last_day) for u, i in zip(lists.user, lists.item, strict=True)]
    np.testing.assert_allclose(lists.score, expected, atol=1e-4)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", MODELS)
def test_waves_of_one_user_are_the_sequential_rule(name, seed, starts, monkeypatch):
    monkeypatch.setattr(schedule, "WAVE_SIZE_WITH_SUMS", 1)
    rows = make_rows(seed)
    assert_matches_reference(copy.copy(MODELS[name]).fit(rows), rows, *starts[0])


with_sums = pytest.mark.parametrize(
    "name", [name for name in MODELS if hasattr(MODELS[name], "reg_implicit")]
)


@with_sums
def test_users_who_share_items_in_a_wave_each_train_a_copy_of_x_and_y(name, starts):
    rows = make_rows(3)
    model = copy.copy(MODELS[name])
    if getattr(model, "leave_own_out", False):
        model.reg_implicit = 0.0  # The own steps are taken back together, so they decay together.
    model.fit(rows)
    plan = starts[0][0]
    assert plan.n_blocks > 1 and plan.n_waves > 1 and plan.wave_size > 2
    assert_matches_reference(model, rows, *starts[0], private_sums=True)


@with_sums
def test_a_wave_departs_from_the_sequential_rule_only_through_shared_items(name, starts):
    """No two users share an item here, so reading x and y before the wave changes nothing."""
    rows = make_rows(2).drop_duplicates("item").assign(user=lambda rows: rows.item % N_USERS)
    rows["rating"] = np.where(rows.item % 9 == 0, np.nan, rows.item % 5 + 1.0)
    model = copy.copy(MODELS[name]).fit(rows)
    assert starts[0][0].n_blocks > 1
    assert_matches_reference(model, rows, *starts[0])


def test_a_rows_weight_multiplies_its_error(starts, monkeypatch):
    monkeypatch.setattr(schedule, "WAVE_SIZE_WITH_SUMS", 1)
    rows = make_rows(4)
    rows["importance"] = np.random.default_rng(0).uniform(0.1, 5, len(rows))
    model = copy.copy(MODELS["integrated"]).fit(rows, sample_weight=rows.importance)
    assert_matches_reference(model, rows, *starts[0])


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("name", ["equation 10", "equation 9"])
def test_wide_rows_are_trained_item_by_item_by_the_same_rule(name, stored, starts, monkeypatch):
    monkeypatch.setattr(training, "WIDEST_FETCH", 1)
    monkeypatch.setattr(schedule, "WAVE_SIZE_BY_ITEM", 7)
    monkeypatch.setattr(match_finder, "LIST_BUDGET", match_finder.LIST_BUDGET * stored)
    rows = make_rows(6)
    model = copy.copy(MODELS[name]).fit(rows)
    plan = starts[0][0]
    assert plan.n_waves > 1 and plan.n_blocks > 1
    assert all(
        (np.diff(run) >= 0).all() for run in np.split(plan.items.astype(int), plan.cell_starts)
    )
    assert_matches_reference(model, rows, *starts[0])


@pytest.mark.parametrize("name", ["integrated", "equation 10, wide", "equation 9"])
def test_stored_matches_and_those_found_on_the_way_give_the_same_bits(name, monkeypatch):
    rows = make_rows(5)
    stored = copy.copy(MODELS[name]).fit(rows).predict(rows, clip=False)
    monkeypatch.setattr(match_finder, "LIST_BUDGET", 0)
    assert np.array_equal(copy.copy(MODELS[name]).fit(rows).predict(rows, clip=False), stored)


class RatedOneByOne(cf.terms.RatedNeighbors):
    def update(self, u, i, row, e):
        R, d = self.matches.rated()
        for n, j in enumerate(R):
            self.w[i, j] += self.γ * (e * self.norm(R) * d[n] - self.λ * self.w[i, j])


class OneByOne(cf.GlobalNeighborhood):
    def terms(self):
        biases, usual, implicit = super().terms()
        return [biases, RatedOneByOne(usual.γ, usual.λ), implicit]


@pytest.mark.parametrize("k", [12, 60, None])
def test_long_lists_train_on_lanes_as_they_do_one_match_at_a_time(k, monkeypatch):
    """These fill several registers, and with k = 12 are found among the item's neighbours."""
    rows = cf.make_ratings(3_000, n_users=60, n_items=90).to_frame()
    rows["rating"] = rows.rating.where(rows.index % 7 > 0)
    stored = cf.GlobalNeighborhood(k=k, n_epochs=2).fit(rows)
    one_by_one = OneByOne(k=k, n_epochs=2).fit(rows)
    monkeypatch.setattr(match_finder, "LIST_BUDGET", 0)
    found = cf.GlobalNeighborhood(k=k, n_epochs=2).fit(rows)

    for name in "neighbor_weights_", "neighbor_offsets_":
        assert np.abs(getattr(stored, name)).max() > 1e-3
        np.testing.assert_array_equal(getattr(found, name), getattr(stored, name))
        np.testing.assert_allclose(getattr(one_by_one, name), getattr(stored, name), atol=1e-6)
    # The first scores from the lists, and the second without them.
    np.testing.assert_allclose(one_by_one.predict(rows), stored.predict(rows), atol=1e-5)


@pytest.mark.parametrize("share_unrated", [0.02, 0.5, 0.95])
@pytest.mark.parametrize(("k", "by_item"), [(150, False), (150, True), (None, True)])
def test_a_list_has_the_users_neighbours_with_the_rated_ones_first(k, by_item, share_unrated):
    rng, n_items = np.random.default_rng(0), 230
    d = rng.normal(size=(6, n_items)).astype(np.float32)
    d[rng.random(d.shape) < share_unrated] = np.nan
    has = rng.random(d.shape) < np.array([0, 0.02, 0.3, 0.6, 0.9, 1])[:, np.newaxis]
    rows = Rows(np.append(0, has.sum(axis=1).cumsum()), has.nonzero()[1].astype("u4"), d[has])
    items = np.arange(n_items, dtype=np.int32)
    near = np.array([rng.permutation(np.delete(items, i))[:k] for i in items])
    near[::3, 37:] = cf.UNKNOWN if k else near[::3, 37:]
    neighborhood = Neighborhood(near if k else near[:0, :0], rows, n_items, has_unrated=True)
    finder = match_finder.find_matches(neighborhood, 2, items[:6], items, 1, items_in_turn=by_item)

    for u, i in zip(rng.integers(6, size=200), rng.integers(9, size=200), strict=True):
        match_finder.take_in_hand(finder.compiled(), u, i)
        lists = finder.lists
        (R, found), (N, _) = lists.rated(), lists.known()
        known = [j for j in near[i] if j != cf.UNKNOWN and has[u, j]]
        assert sorted(lists.item_at(i, j) for j in N) == sorted(known)
        rated = {lists.item_at(i, j): d_uj for j, d_uj in zip(R, found, strict=True)}
        assert rated == {j: 2 * d[u, j] for j in known if not np.isnan(d[u, j])}


class CappedOffsets(cf.terms.ImplicitNeighbors):
    def rule(self, c_ij, norm, e):
        return np.minimum(c_ij + self.γ * e * norm, 0.01)


class Capped(cf.GlobalNeighborhood):
    def terms(self):
        *others, usual = super().terms()
        return [*others, CappedOffsets(usual.γ)]


def test_a_rule_of_ones_own_runs_on_the_lanes():
    model = Capped(**COMMON, **NEIGHBORS).fit(make_rows(0))
    assert model.neighbor_offsets_.max() == np.float32(0.01)
    assert model.neighbor_offsets_.min() < -0.01


class OwnLeftOut(cf.SVD):
    def terms(self):
        return [*super().terms(), cf.terms.ImplicitSum(γ=0.03, leave_own_out=True)]


def test_a_sum_with_no_values_leaves_its_own_item_out_as_one_of_ones_does(monkeypatch):
    rows = make_rows(0)
    plain = OwnLeftOut(**FACTORS).fit(rows).implicit_factors_
    monkeypatch.setattr(cf.terms.ImplicitSum, "values", lambda *_: np.ones(len(rows)))
    assert plain.any()
    np.testing.assert_array_equal(OwnLeftOut(**FACTORS).fit(rows).implicit_factors_, plain)
