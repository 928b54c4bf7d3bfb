import pandas as pd
import pytest

import cfnumba as cf
from cfnumba.data.columns.events import read_events, weigh
from cfnumba.data.columns.options import Options
from cfnumba.data.values import row_number

UNDOING = ["order_cancelled", "item_returned", "OrderRefunded", "remove from cart", "Thumbs-Down"]
OTHERS = ["returning_visit", "nonrefundable_booking", "not returned", "view", "cancellara_poster"]
SHOP = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Cancelled at
#1,ana@example.test,paid,2024-05-01 09:00:00 +0200,2,Tea,T1,
#1,ana@example.test,,2024-05-01 09:00:00 +0200,1,Jam,J1,
#2,bo@example.test,refunded,2024-05-02 09:00:00 +0200,4,Tea,T1,
#2,bo@example.test,,2024-05-02 09:00:00 +0200,1,Rye,R1,
#3,bo@example.test,pending,2024-05-03 09:00:00 +0200,1,Rye,R1,2024-05-04 09:00:00 +0200
#3,bo@example.test,,2024-05-03 09:00:00 +0200,1,Tea,T1,
#4,bo@example.test,partially_refunded,2024-05-05 09:00:00 +0200,3,Jam,J1,
"""


def bought(log):
    rows = log.to_frame()
    return sorted(zip(rows["user"].str[:2], rows["item"], rows["weight"], strict=True))


def test_events_undo_by_whole_words_and_the_notice_names_them_all():
    with pytest.warns(cf.Notice) as notices:
        found = read_events({"event": pd.Series(UNDOING + OTHERS)}, Options(), row_number)
    assert found.weights.tolist() == [-1] * len(UNDOING) + [1] * len(OTHERS)
    assert all(repr(event.casefold()) in str(notices[0].message) for event in UNDOING + OTHERS)


def test_rows_can_be_weighed_again():
    kinds = read_events({"event": ["View", "buy", "view"]}, Options(), row_number).kinds
    assert weigh(kinds, None, {"view": 1, "Buy": 5}, row_number).tolist() == [1, 5, 1]
    with pytest.raises(cf.DataError, match=r"Row 1 .*'buy', which has no weight"):
        weigh(kinds, None, {"view": 1}, row_number)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Order Status", ["Completed", "Cancelled", "Refunded", "Shipped"]),
        ("status", ["wc-completed", "wc-failed", "CANCELED", None]),
        ("is_cancelled", [False, True, True, False]),
        ("Refunded at", [None, "2024-01-02", "2024-01-03", None]),
    ],
)
def test_void_orders_count_for_nothing(tmp_path, name, cells):
    frame = pd.DataFrame({"customer": list("aabb"), "sku": list("xyxz"), "qty": [2, 9, 4, 3]})
    frame[name] = cells
    frame.to_csv(tmp_path / "orders.csv", index=False)
    for read, source in (cf.Ratings.from_frame, frame), (cf.read_ratings, tmp_path / "orders.csv"):
        with pytest.warns(cf.Notice, match="2 rows count for nothing"):
            assert bought(read(source)) == [("a", "x", 2), ("b", "z", 3)]


def test_statuses_can_be_weighed_instead():
    frame = {"user": ["a", "b"], "book": ["x", "y"], "status": ["returned", "on loan"]}
    log = cf.Ratings.from_frame(frame, event_weights={"returned": 2, "on loan": 1})
    assert bought(log) == [("a", "x", 2), ("b", "y", 1)]


def test_shopify_needs_no_option(tmp_path):
    (path := tmp_path / "orders.csv").write_text(SHOP)
    expected = [("an", "J1", 1), ("an", "T1", 2), ("bo", "J1", 3)]
    assert bought(cf.read_ratings(path)) == expected
    assert bought(cf.Ratings.from_frame(pd.read_csv(path)[::-1])) == expected
    path.write_text(SHOP.replace("J1", ""))
    assert bought(cf.read_ratings(path)) == [("an", "Jam", 1), ("an", "Tea", 2), ("bo", "Jam", 3)]


@pytest.mark.parametrize(
    ("content", "weights"),
    [
        ("user,item,event\nan,x,buy\nbo,x,view\n", [5, 2]),
        ("user,item,what\nan,x,buy\nbo,x,view\n", [5, 2]),
        ("an,x,buy\nbo,x,view\n", [5, 2]),
        ("user,item,quantity\nan,x,3\nbo,view,4\n", [3, 4]),
    ],
)
def test_a_model_s_weights_apply_where_there_are_events(tmp_path, content, weights):
    (path := tmp_path / "later.csv").write_text(content)
    found = cf.inspect_ratings(path, fitted_event_weights={"buy": 5, "view": 2})
    assert found.ratings.weights.tolist() == weights
