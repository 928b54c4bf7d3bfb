import io
import json
import pickle
import sys
import zipfile
from contextlib import suppress
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cfnumba as cf
from cfnumba.models.core.storage import is_model_file
from tests.models.contract import TEST, TRAIN, alternatives, every_model, fingerprint, fitted
from tests.samples import rows


class Committee(cf.Model):
    """A user's own model, with one of everything that a file can hold."""

    members: list[cf.Model] | None = None
    note: object = None

    members_: list[cf.Model] = cf.learned()
    favourites_: np.ndarray = cf.learned("users", dtype=np.int32, indexes="items")
    unused_: np.ndarray = cf.learned("users", "width", optional=True)
    summary_: pd.DataFrame = cf.learned()
    weight_: float = cf.learned()

    def _fit(self, feedback, monitor):
        self.members_ = [member._fitted_on(feedback, 1) for member in self.members]
        self.favourites_ = np.full(feedback.n_users, -1, dtype=np.int32)
        self.unused_ = np.empty((0, 0), dtype=np.float32)
        self.summary_ = pd.DataFrame({"name": ["first", "second"], "share": [0.5, 0.5]})
        self.weight_ = np.float32(0.5)

    def _score_pairs(self, pairs):
        return self.weight_ * sum(member._predict_codes(pairs) for member in self.members_)


class Parts:
    """A model file taken apart, to be changed and put together with sound checksums."""

    def __init__(self, model, path):
        model.save(path)
        self.path = path
        with np.load(path) as archive:
            self.document = json.loads(archive["model.json"])
            self.arrays = [archive[str(number)] for number in range(len(archive) - 1)]
        self.model = self.document["objects"][-1]

    def number(self, reference):
        earlier = self.document["objects"][: reference["object"]]
        return sum(each["kind"] == "array" for each in earlier)

    def follow(self, reference):
        return self.document["objects"][reference["object"]]

    def load(self, arrays=None, compression=zipfile.ZIP_STORED):
        with zipfile.ZipFile(self.path, "w", compression) as archive:
            archive.writestr("model.json", json.dumps(self.document))
            for number, array in (dict(enumerate(self.arrays)) | (arrays or {})).items():
                archive.writestr(f"{number}.npy", array if type(array) is bytes else npy(array))
        return cf.load_model(self.path)


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def with_entry(array, position, value):
    changed = array.copy()
    changed.flat[position] = value
    return changed


@pytest.fixture(scope="module")
def committee():
    return Committee(members=[cf.Baseline(), cf.ItemMean()], note={"a": (1, b"b")}).fit(TRAIN)


@pytest.fixture
def parts(committee, tmp_path):
    return Parts(committee, tmp_path / "model.cfm")


@pytest.fixture(scope="module")
def small_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("storage") / "model.cfm"
    cf.Baseline().fit(rows(("a", "x", 4), ("a", "y", 1), ("b", "y", 3))).save(path)
    return path, path.read_bytes()


def test_everything_comes_back_and_what_was_shared_is_shared_again(committee, parts):
    loaded = parts.load()
    assert fingerprint(loaded) == fingerprint(committee)
    assert loaded.note == {"a": (1, b"b")}
    pd.testing.assert_frame_equal(loaded.summary_, committee.summary_)
    assert all(member.feedback_ is loaded.feedback_ for member in loaded.members_)
    assert [each["kind"] for each in parts.document["objects"]].count("feedback") == 1


def test_the_data_of_a_fitted_parameter_stays_out_of_the_file(tmp_path):
    private = cf.Baseline().fit(rows(("secret", "x", 4)))
    Committee(members=[private]).fit(TRAIN).save(tmp_path / "model.cfm")
    assert b"secret" not in (tmp_path / "model.cfm").read_bytes()


@pytest.mark.parametrize(
    "ids",
    [
        [7, 2**53 + 1],
        [2**70, -3],
        [0.5, 7.0],
        ["007", "é\ud800\n"],
        [7, "seven", 0.5],
        [UUID(int=1), Decimal("2.50"), b"\xff", ("a", 1)],
    ],
    ids=ascii,
)
def test_ids_come_back_in_their_type(ids, tmp_path):
    model = cf.Baseline().fit(cf.Ratings.from_arrays(ids, ["x"] * len(ids), range(len(ids))))
    model.save(tmp_path / "model.cfm")
    loaded = cf.load_model(tmp_path / "model.cfm").user_ids_
    assert loaded.dtype == model.user_ids_.dtype
    assert sorted(map(repr, loaded.tolist())) == sorted(map(repr, ids))


def test_ids_of_another_type_become_text_that_still_matches(tmp_path):
    model = cf.Baseline().fit(rows((1j, "x", 1), (2j, "x", 5)))
    with pytest.warns(cf.Notice, match="saved as their text"):
        model.save(tmp_path / "model.cfm")
    assert cf.load_model(tmp_path / "model.cfm").predict([(2j, "x")]) == model.predict([(2j, "x")])


def test_a_model_that_cannot_be_saved_leaves_the_earlier_file(parts):
    before = parts.path.read_bytes()
    with pytest.raises(cf.ModelFileError, match="holds a set"):
        Committee(members=[cf.Baseline()], note={1}).fit(TRAIN).save(parts.path)
    assert parts.path.read_bytes() == before


@pytest.mark.parametrize("frame", [pd.DataFrame({"a": [1]}, index=[7]), pd.DataFrame({0: [1]})])
def test_a_frame_that_would_come_back_changed_is_refused(parts, frame):
    model = parts.load()
    model.summary_ = frame
    with pytest.raises(cf.ModelFileError, match="no index of its own"):
        model.save(parts.path)


def test_an_array_with_no_axes_keeps_its_shape(parts):
    model = Committee(members=[cf.Baseline()], note=np.array(2.0)).fit(TRAIN)
    assert Parts(model, parts.path).load().note.shape == ()


def test_a_weighted_baseline_folds_in_alike_after_loading(tmp_path):
    model = cf.Baseline().fit(TRAIN, sample_weight=np.full(len(TRAIN), 10))
    loaded = Parts(model, tmp_path / "model.cfm").load()
    assert fingerprint(loaded.fold_in(TEST[:3])) == fingerprint(model.fold_in(TEST[:3]))


def test_every_class_of_ours_goes_by_a_name_of_its_own(tmp_path):
    """So a file outlives a move of the class to another module, registered or not."""

    def descendants(kind):
        return {kind}.union(*map(descendants, kind.__subclasses__()))

    ours = [each for each in descendants(cf.Model) if each.__module__.startswith("cfnumba.")]
    assert len({each.__name__ for each in ours}) == len(ours)
    objects = Parts(fitted("recommender"), tmp_path / "model.cfm").document["objects"]
    saved = {each["class"] for each in objects if each["kind"] == "model"}
    assert "ListBlend" in saved and saved <= {each.__name__ for each in ours}


@settings(max_examples=300)
@given(st.data())
def test_damaged_bytes_give_our_error_or_the_same_model(small_file, data):
    path, whole = small_file
    start = data.draw(st.integers(0, len(whole) - 1))
    end = start + data.draw(st.sampled_from([0, 1, 1, 1, 4, 100]))
    patch = data.draw(st.binary(min_size=end - start, max_size=end - start) | st.binary(max_size=8))
    path.write_bytes(whole[:start] + patch + whole[end:])
    is_model_file(path)
    with suppress(cf.ModelFileError):
        cf.load_model(path).save(path)
        assert path.read_bytes() == whole


def test_a_file_cut_short_anywhere_is_refused(small_file):
    path, whole = small_file
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(cf.ModelFileError, match="cut short"):
            cf.load_model(path)


def test_a_pickle_is_never_run(parts, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    with pytest.raises(cf.ModelFileError, match="plain array"):
        parts.load({0: np.array([Trap()])})
    parts.path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(cf.ModelFileError, match="is a pickle"):
        cf.load_model(parts.path)
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("name", ["this:Model", "pathlib:Path", "Ratings"])
def test_a_class_that_the_file_names_is_never_imported(parts, name):
    parts.model["class"] = name
    with pytest.raises(cf.ModelFileError, match=r"Import that class first|Upgrade"):
        parts.load()
    assert "this" not in sys.modules


def test_a_later_format_asks_for_an_upgrade(parts):
    parts.document = {"format": "cfnumba model", "version": 99}
    with pytest.raises(cf.ModelFileError, match=r"format 99.*Upgrade"):
        parts.load()
    assert is_model_file(parts.path)


def test_a_parameter_added_since_the_file_was_written_takes_its_default(parts):
    del parts.model["parameters"]["note"]
    assert parts.load().note is None


def test_what_is_not_a_model_file(tmp_path):
    np.savez(tmp_path / "arrays.npz", np.arange(3))
    for path in tmp_path / "missing", tmp_path, tmp_path / "arrays.npz":
        assert not is_model_file(path)
        with pytest.raises(cf.ModelFileError, match=path.name):
            cf.load_model(path)


def test_a_claimed_size_is_not_believed(parts):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with pytest.raises(cf.ModelFileError, match="size that it claims"):
        parts.load({0: buffer.getvalue()})
    with pytest.raises(cf.ModelFileError, match="compressed"):
        parts.load(compression=zipfile.ZIP_DEFLATED)


def test_models_nested_to_double_at_each_level_are_refused(parts):
    def level(*inner):
        members = [{"object": number} for number in inner]
        return {"kind": "model", "class": parts.model["class"], "parameters": {"members": members}}

    parts.document["objects"] = [level(), *(level(number, number) for number in range(60))]
    with pytest.raises(cf.ModelFileError, match="more than"):
        parts.load()


@pytest.mark.parametrize(
    ("field", "position", "value"),
    [
        ("starts", 0, 1),
        ("starts", 1, -5),
        ("starts", 1, 10**9),
        ("starts", -1, 10**9),
        ("item_codes", 1, 0),
        ("item_codes", -1, TRAIN.n_items),
        ("values", 3, np.inf),
    ],
)
def test_unsound_ratings_are_refused(parts, field, position, value):
    number = parts.number(parts.follow(parts.model["learned"]["feedback_"])["fields"][field])
    with pytest.raises(cf.ModelFileError, match=f"{field} must|must be {field}"):
        parts.load({number: with_entry(parts.arrays[number], position, value)})


@pytest.mark.parametrize("code", [-2, TRAIN.n_items])
def test_a_code_out_of_range_is_refused(parts, code):
    number = parts.number(parts.model["learned"]["favourites_"])
    with pytest.raises(cf.ModelFileError, match=r"codes in Committee\.favourites_ must"):
        parts.load({number: with_entry(parts.arrays[number], 0, code)})


@pytest.mark.parametrize(
    ("name", "value"),
    [("weight_", "1"), ("weight_", float("nan")), ("members_", [3]), ("predict", 1)],
)
def test_unsound_state_is_refused(parts, name, value):
    parts.model["learned"][name] = value
    with pytest.raises(cf.ModelFileError, match=name):
        parts.load()


def test_an_inner_model_must_be_fitted_on_the_same_data(parts, tmp_path):
    model = parts.load()
    for inner in cf.Baseline(), cf.Baseline().fit(TEST):
        model.members_[0] = inner
        with pytest.raises(cf.ModelFileError, match="members_"):
            model.save(tmp_path / "other.cfm")


@every_model
def test_no_array_may_change_its_shape_or_type_or_be_infinite(name, tmp_path):
    parts = Parts(fitted(name), tmp_path / "model.cfm")
    frames = [each for each in parts.document["objects"] if each["kind"] == "frame"]
    columns = [column for frame in frames for column in frame["columns"].values()]
    in_frames = {parts.number(column) for column in columns if isinstance(column, dict)}
    for number, array in enumerate(parts.arrays):
        if number in in_frames or array.size < 2:
            continue
        changes = [array[1:], array[np.newaxis], np.zeros_like(array, np.float16)]
        changes += [with_entry(array, -1, np.inf)] if array.dtype.kind == "f" else []
        for changed in changes:
            with pytest.raises(cf.ModelFileError):
                parts.load({number: changed})


@every_model
def test_a_file_whose_parameters_were_edited_is_refused_or_runs(name, tmp_path):
    """With NUMBA_BOUNDSCHECK=1, this shows that no kernel takes a size from a parameter."""
    parts = Parts(fitted(name), tmp_path / "model.cfm")
    original = parts.model["parameters"]
    for parameter in original.keys() - {"n_jobs"}:
        values = [v for v in alternatives(name, parameter) if not isinstance(v, cf.Model | list)]
        for value in values[:1] + values[1:][-1:]:
            parts.model["parameters"] = original | {parameter: value}
            with suppress(cf.ModelFileError):
                model = parts.load().fold_in(TEST[:3])
                assert np.isfinite(model.predict(TEST)).all(), (parameter, value)
                assert np.isfinite(model.recommend("u1").score).all(), (parameter, value)
