import pytest

import cfnumba as cf
from tests.samples import clicks, stars


def test_each_row_is_a_fresh_fit_on_one_fold():
    ratings, model = stars(), cf.Baseline(reg_user=1.0)
    frame = cf.cross_validate(model, ratings.to_frame(), n_folds=3, random_state=4)
    assert not hasattr(model, "feedback_")
    folds = cf.k_fold_split(ratings, n_folds=3, random_state=4)
    assert frame.rmse.tolist() == [cf.evaluate(model.fit(a), b).rmse for a, b in folds]
    assert frame.fold.tolist() == [1, 2, 3]
    assert frame.n_pairs.sum() == len(ratings)


@pytest.mark.parametrize("ratings", [stars(), clicks(stars())])
def test_without_rating_values_the_metrics_are_of_ranking(ratings):
    frame = cf.cross_validate(cf.Popularity(), ratings)
    assert "rmse" not in frame
    assert frame.ndcg.between(0.1, 1).all()


def test_a_class_in_place_of_a_model_is_refused():
    with pytest.raises(cf.ParameterError, match="instance of BaseEstimator"):
        cf.cross_validate(cf.Baseline, stars())
