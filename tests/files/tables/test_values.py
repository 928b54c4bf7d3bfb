"""Ratings, markers for "not rated", ones, counts and events."""

import numpy as np
import pytest

from cfnumba import DataError, Notice, Ratings
from tests.files.tables.helpers import advice, text_of, triples, with_values

rng = np.random.default_rng(0)
STARS = rng.choice([1, 2, 3, 4, 5], 400, p=[0.06, 0.11, 0.27, 0.35, 0.21]).tolist()
TENS = rng.integers(4, 11, 200).tolist()
PLAYS = np.ceil(np.exp(1 + 1.5 * rng.normal(size=400))).astype(int).tolist()


def weights(log):
    assert log.n_ratings == 0
    return {
        (user, item): weight
        for user, item, weight in log.to_frame()[["user", "item", "weight"]].to_numpy()
    }


@pytest.mark.parametrize("header", ["", "user,item,rating"])
def test_a_column_of_ones_is_a_click_log(read, header):
    with pytest.warns(Notice, match="Every rating is 1"):
        log = read(with_values([1] * 30, header))
    assert (log.n_implicit, log.scale, log.weights) == (30, None, None)
    assert read(with_values([1] * 30, header), scale=(1, 5)).n_ratings == 30


@pytest.mark.parametrize(
    ("marker", "count", "values"),
    [(-1, 40, TENS), (0, 300, TENS), (0, 90, STARS), (99, 300, STARS)],
)
def test_a_marker_is_refused_and_both_remedies_work(read, marker, count, values):
    content = with_values(values + [marker] * count)
    message, (unrated, scale) = advice(read, content)
    assert f"Line {len(values) + 2} has the rating '{marker}'" in message
    ratings = read(content, **unrated)
    assert (ratings.n_implicit, ratings.scale) == (count, (min(values), max(values)))
    assert read(content, **scale).n_implicit == 0


@pytest.mark.parametrize("slips", [[99], [999], [-99], [45, 999]])
@pytest.mark.parametrize("header", ["", "user,item,rating"])
def test_one_slip_among_stars_is_refused_with_its_line(read, slips, header):
    with pytest.raises(DataError, match=f"Line {401 + bool(header)} has the rating '{slips[0]}'"):
        read(with_values(STARS + slips, header))


@pytest.mark.parametrize(
    "values",
    [
        [*TENS, 0, 1, 2, 3],
        rng.uniform(-10, 10, 300).round(2),
        rng.integers(0, 6, 60),
        rng.integers(0, 101, 300),
        rng.choice([-1, 0, 1], 100),
        rng.choice([0, 1], 100, p=[0.8, 0.2]),
        rng.normal(2.5, 1.5, 300).clip(0, 5).round(3),
        [5, 8, 10, 80, 80, 90, 90, 100, 100, 100],
        PLAYS,
    ],
)
def test_real_ratings_on_any_scale_are_read_as_they_are(read, values):
    np.testing.assert_allclose(read(with_values(values)).values, values, rtol=1e-6)


@pytest.mark.parametrize(
    "counts",
    [
        PLAYS,
        [1] * 80 + [2] * 12 + [3, 3, 6],
        [1] * 50 + [2] * 30 + [3] * 15 + [4, 5, 9],
        range(200, 900, 7),
    ],
)
def test_counts_with_no_header_are_refused_and_both_remedies_work(read, counts):
    content = with_values(counts, header="")
    message, (weight, rating) = advice(read, content)
    assert "weights or ratings?" in message
    assert read(content, **weight).weights.tolist() == list(counts)
    assert read(content, **rating).values.tolist() == list(counts)


@pytest.mark.parametrize(
    "name", ["weight", "Quantity", "plays", "listen_count", "playtime_forever"]
)
def test_a_column_of_counts_gives_weights(read, name):
    log = read(f"userID\tartistID\t{name}\n2\t52\t508\n2\t53\t1\n")
    assert weights(log) == {(2, 52): 508, (2, 53): 1}


def test_ratings_get_weights_only_on_request(read):
    content = "user,item,rating,quantity\na,x,4,2\na,x,5,3\n"
    assert read(content).weights is None
    assert read(content, weight="quantity").to_frame().iloc[0].tolist() == ["a", "x", 5, 5]


def test_an_invoice_log_with_returns_and_guests(read):
    rows = [
        (1, "A1", 6, "2011-03-01 08:26", 2.5, 17.0),
        (1, "B2", 2, "2011-03-01 08:26", 1.5, 17.0),
        (2, "A1", 1, "2011-03-02 09:00", 2.5, ""),
        (3, "C3", 4, "2011-03-02 10:00", 9.5, "NULL"),
        ("C4", "A1", -2, "2011-03-03 09:00", 2.5, 17.0),
        ("C4", "B2", -2, "2011-03-03 09:00", 1.5, 17.0),
    ]
    header = "InvoiceNo,StockCode,Quantity,InvoiceDate,UnitPrice,CustomerID"
    with pytest.warns(Notice) as notices:
        log = read(text_of(rows, header))
    assert weights(log) == {(17, "A1"): 4}
    assert (log.n_items, str(log.to_frame()["time"][0])) == (2, "2011-03-01 08:26:00")
    for count in "2 rows with no user", "1 pairs have a weight":
        assert any(count in str(notice.message) for notice in notices)


@pytest.mark.parametrize(
    ("header", "rest"),
    [
        ("customer_id,article_id,t_dat,price,sales_channel_id", "2019-03-08,0.07,2"),
        (
            "user_id,product_id,order_dow,add_to_cart_order,reordered,days_since_prior_order",
            "3,1,0,7",
        ),
        ("visitorid,itemid,timestamp,event,transactionid", "1433221332117,view,"),
        ("user_id,product_id,event_type,category_id,price,user_session", "cart,21,9.5,ab"),
        ("Member_number,itemDescription,Date", "21-07-2015"),
    ],
)
def test_a_log_needs_no_options_and_its_repeats_add_up(read, header, rest):
    log = read(text_of([(1, "x", rest), (1, "x", rest), (2, "x", rest)], header))
    assert weights(log) == {(1, "x"): 2, (2, "x"): 1}


def test_ratings_under_an_unknown_name_are_not_lost_in_a_log(read):
    content = text_of([(n, "x", 9.5, n % 5 + 1) for n in range(9)], "user,item,price,verdict")
    _, (rating, weight, neither) = advice(read, content)
    assert read(content, **rating).scale == (1, 5)
    assert read(content, **weight).weights.max() == 5
    assert read(content, **neither).n_implicit == 9


def test_thumbs_down_are_not_taken_for_hours_played(read):
    content = "app_id,funny,is_recommended,hours,user_id\n1,0,true,36.3,7\n2,3,false,11.5,7\n"
    _, (rating, *_) = advice(read, content)
    assert triples(read(content, **rating)) == [(7, 1, 1), (7, 2, 0)]


EVENTS = "a,x,view,1\na,x,Purchase,2\na,y,purchase,1\na,y,refund,1\nb,y,view,\n"


def test_events_count_once_and_a_refund_takes_one_away(read):
    assert weights(read("user,item,event,qty\n" + EVENTS)) == {("a", "x"): 3, ("b", "y"): 1}


@pytest.mark.parametrize("name", ["event", "what happened"])
def test_events_can_be_weighed(read, name):
    content, scheme = f"user,item,{name},qty\n{EVENTS}", {"view": 1, "purchase": 5}
    with pytest.raises(DataError, match=r"Line 5 has the event 'refund'.*--event-weights"):
        read(content, event_weights=scheme)
    log = read(content, event_weights=scheme | {"refund": 0})
    assert weights(log) == {("a", "x"): 11, ("a", "y"): 5, ("b", "y"): 1}
    assert weights(Ratings.from_frame(log.to_frame())) == weights(log)


def test_a_list_of_items_for_each_user(read):
    content = "0 2 3 7 11\n1 5\n2\n3 7 7 2 \n"
    assert weights(read(content)) == {
        **dict.fromkeys([(0, 2), (0, 3), (0, 7), (0, 11), (1, 5), (3, 2)], 1),
        (3, 7): 2,
    }
    with pytest.raises(DataError, match="Line 3 has 2 cells"):
        read("1 5 3\n2 6 4\n3 7\n")


@pytest.mark.parametrize(("field", "ends"), [("real", [" 4.5", " 0"]), ("pattern", ["", ""])])
def test_matrix_market(read, field, ends):
    content = f"%%MatrixMarket matrix coordinate {field} general\n% a note\n3 9 2\n"
    content += f"1 9{ends[0]}\n3 2{ends[1]}"
    values = [float(end) if end else None for end in ends]
    assert triples(read(content)) == [(1, 9, values[0]), (3, 2, values[1])]


def test_lists_that_mostly_hold_one_item(read):
    assert len(read("".join(f"{user} 7\n" for user in range(30)) + "30 1 2 3 4\n")) == 34


@pytest.mark.parametrize("content", ["1,5,6,7,8\n2,5,6\n3,6,7\n", "4 5 6 7 8\n2 5 6\n2 6 7\n"])
def test_lists_in_another_form_are_refused_with_the_form_to_use(read, content):
    with pytest.raises(DataError, match="start it with its user, and put only spaces"):
        read(content)
