"""The commands that ask a saved model: recommend, explain, similar and predict."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from cfnumba.cli.options import Format, Jobs, OutputFormat, Reading, Titles, reads_ratings
from cfnumba.cli.output import check_output, print_frame, write_frame
from cfnumba.errors import ParameterError, notify

_TERMS_IN_A_TABLE = 10
_ITEM_HELP = "An item's id or, with --titles, its name."


def _as_text(typed: str) -> str:
    """An argument as UTF-8, where the locale could not decode it."""
    return typed.encode(errors="surrogateescape").decode(errors="replace")


ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")]
Code = Annotated[
    str | None,
    typer.Option("--code", metavar="FILE.py", help="For a model of your own: the file to run."),
]
Excluded = Annotated[
    Path | None,
    typer.Option("--exclude", metavar="FILE", help="Never list these items, one on a line."),
]
NewRatings = Annotated[
    Path | None,
    typer.Option(
        "--ratings", metavar="FILE", help="New ratings to take into account. MODEL is not changed."
    ),
]
Length = Annotated[int, typer.Option("-n", min=1, metavar="N", help="The length of each list.")]
MinRatings = Annotated[
    int | None,
    typer.Option(
        "--min-ratings",
        min=0,
        metavar="N",
        help="List only what has this many ratings. By default it suits the model and data.",
    ),
]


@reads_ratings
def recommend(
    model: ModelFile,
    users: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="USER", parser=_as_text, help="By default those in --ratings, or else all."
        ),
    ] = None,
    *,
    n: Length = 10,
    ratings: NewRatings = None,
    why: Annotated[bool, typer.Option("--why", help="Give reasons for each item.")] = False,
    candidates: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Choose among these items, one on a line.")
    ] = None,
    exclude: Excluded = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also offer what the user already has.")
    ] = False,
    min_ratings: MinRatings = None,
    titles: Titles = None,
    form: OutputFormat = Format.TABLE,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the lists to a .csv, .json or .parquet file."),
    ] = None,
    code: Code = None,
    jobs: Jobs = -1,
    reading: Reading,
) -> None:
    """List the best items that each user has not seen.

    For someone new: cfnumba recommend model.cfm --ratings new.csv --why
    """
    from cfnumba.cli.reasons import reasons
    from cfnumba.cli.serving import OpenModel

    if out is not None:
        check_output(out, inputs=[model, ratings, candidates, exclude, titles])
    opened = OpenModel(model, titles, code, jobs)
    newcomers = opened.take_history(ratings, reading, users or [])
    asked = users or newcomers or None
    lists = opened.model.recommend(
        asked and opened.users(asked, otherwise="the list is of popular items"),
        n,
        candidates=candidates and opened.catalogue.listed_in(candidates),
        exclude=opened.excluded(exclude),
        include_seen=include_seen,
        min_ratings=_or_auto(min_ratings),
    )
    if lists.empty:
        notify("There is no unseen item to offer. Try --min-ratings 0, or other candidates.")
    if why:
        lists["because"] = reasons(opened.model, lists, opened.catalogue.name)
    lists = opened.catalogue.with_titles(lists, title="item")
    if out is not None:
        write_frame(lists, out)
        return
    if form == Format.TABLE and not lists["fallback"].any():
        del lists["fallback"]
    print_frame(lists, form, {"score": ".3f", "rating": ".1f"})


@reads_ratings
def explain(
    model: ModelFile,
    user: Annotated[str, typer.Argument(metavar="USER", parser=_as_text, help="A user's id.")],
    item: Annotated[str, typer.Argument(metavar="ITEM", parser=_as_text, help=_ITEM_HELP)],
    *,
    n: Annotated[
        int | None,
        typer.Option(
            "-n",
            min=0,
            metavar="N",
            help=f"Sum the items' terms after the largest N. A table shows {_TERMS_IN_A_TABLE}.",
        ),
    ] = None,
    ratings: NewRatings = None,
    titles: Titles = None,
    form: OutputFormat = Format.TABLE,
    code: Code = None,
    jobs: Jobs = -1,
    reading: Reading,
) -> None:
    """Break one user's score for one item into its terms."""
    from cfnumba.cli.serving import OpenModel, shorten, with_sum

    opened = OpenModel(model, titles, code, jobs)
    opened.take_history(ratings, reading, [user])
    (who,) = opened.users([user], otherwise="the score is what anyone would get")
    terms = opened.explanation(who, opened.catalogue.require(item))
    if form == Format.TABLE:
        terms = with_sum(shorten(terms, _TERMS_IN_A_TABLE if n is None else n), "total", terms)
    elif n is not None:
        terms = shorten(terms, n)
    print_frame(opened.catalogue.with_titles(terms, title="item"), form, {"rating": "g"})


def similar(
    model: ModelFile,
    items: Annotated[
        list[str] | None,
        typer.Argument(metavar="ITEM", parser=_as_text, help=f"{_ITEM_HELP} By default all."),
    ] = None,
    *,
    n: Length = 10,
    users: Annotated[bool, typer.Option("--users", help="The ids are users, not items.")] = False,
    exclude: Excluded = None,
    min_ratings: MinRatings = None,
    titles: Titles = None,
    form: OutputFormat = Format.TABLE,
    code: Code = None,
    jobs: Jobs = -1,
) -> None:
    """List the items that are most like each item, or the users most like each user."""
    from cfnumba.cli.serving import OpenModel

    opened = OpenModel(model, titles, code, jobs)
    floor = _or_auto(min_ratings)
    if users and exclude:
        raise ParameterError("--exclude lists items, so it doesn't go with --users.")
    if users:
        asked = opened.users(items) if items else None
        lists = opened.model.similar_users(asked, n, min_ratings=floor)
    else:
        asked = list(map(opened.catalogue.require, items)) if items else None
        lists = opened.model.similar_items(
            asked, n, exclude=opened.excluded(exclude), min_ratings=floor
        )
        lists = opened.catalogue.with_titles(lists, title="item", neighbor_title="neighbor")
        if form == Format.TABLE and len(items or ()) == 1:
            lists = lists.drop(columns=["item", "title"], errors="ignore")
    if lists.empty:
        notify("There is no neighbour with enough ratings. Try --min-ratings 1.")
    print_frame(lists, form, {"score": ".3f"})


@reads_ratings
def predict(
    model: ModelFile,
    pairs: Annotated[
        Path,
        typer.Argument(metavar="PAIRS", help="A file of users and items. It needs no ratings."),
    ],
    *,
    ratings: NewRatings = None,
    clip: Annotated[bool, typer.Option(help="Keep predictions within the rating scale.")] = True,
    std: Annotated[
        bool, typer.Option("--std", help="Add each one's standard deviation (bayesian-svdpp).")
    ] = False,
    titles: Titles = None,
    form: OutputFormat = Format.TABLE,
    code: Code = None,
    jobs: Jobs = -1,
    reading: Reading,
) -> None:
    """Predict a rating for every row of a file, in order."""
    from cfnumba.cli.serving import OpenModel
    from cfnumba.files.tables.ratings import read_ratings

    opened = OpenModel(model, titles, code, jobs)
    every_row: Reading = {**reading, "duplicates": "keep"}
    rows = opened.catalogue.with_ids(read_ratings(pairs, **every_row))
    opened.take_history(ratings, reading, rows.user_ids.tolist())
    predictions = opened.predictions(rows, clip=clip, with_std=std)
    print_frame(opened.catalogue.with_titles(predictions, title="item"), form)


def _or_auto(min_ratings: int | None) -> int | Literal["auto"]:
    return "auto" if min_ratings is None else min_ratings
