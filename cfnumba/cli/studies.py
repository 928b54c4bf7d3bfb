"""The commands that train and measure many models: compare, run, tune and profile."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cfnumba.cli.fitting import parse_setting
from cfnumba.cli.options import (
    FeatureTables,
    Format,
    OptionalData,
    OutputFormat,
    Reading,
    Seed,
    reads_features,
    reads_ratings,
)
from cfnumba.cli.output import print_frame, print_message
from cfnumba.errors import ParameterError
from cfnumba.text import printable

if TYPE_CHECKING:
    from cfnumba.runner.studies import StudyResult

SOME_RUNS_FAILED = 1


Models = Annotated[
    str | None,
    typer.Option(
        "--models",
        "--model",
        metavar="A,B",
        help="Names such as svd,item-knn, or file.py:Class, or all. The quick models if left out.",
    ),
]
Test = Annotated[
    Path | None,
    typer.Option("--test", metavar="FILE", help="Test ratings; else a random tenth is held out."),
]
NewItems = Annotated[
    bool, typer.Option("--new-items", help="Test on a tenth of the items, held out whole.")
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Where the results go; else a folder under runs/."),
]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", metavar="N", help="Threads for each fit. Every core if left out."),
]

_ONLY_IN_FILES = {"predict_seconds", "reused_seconds", "total_seconds", "peak_memory_mb"}
_ONLY_IN_FILES |= {"map", "precision", "hit_rate", "mrr", "novelty", "gini"}


@reads_ratings
@reads_features
def compare(
    data: OptionalData = None,
    test: Test = None,
    new_items: NewItems = False,
    models: Models = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    out: Out = None,
    allow_cold: Annotated[
        bool, typer.Option("--allow-cold", help="Score a test set that is nearly all unknown.")
    ] = False,
    allow_seen: Annotated[
        bool, typer.Option("--allow-seen", help="Score a test set that was largely trained on.")
    ] = False,
    form: OutputFormat = Format.TABLE,
    *,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Train the models with their defaults, and compare their accuracy and speed."""
    from cfnumba.runner import studies

    runs = studies.compare(
        data,
        models,
        **features,
        test=test,
        new_items=new_items,
        seed=seed,
        jobs=jobs,
        out=out,
        reading=reading,
        allow_cold=allow_cold,
        allow_seen=allow_seen,
    )
    _print_study(runs, form)


@reads_ratings
@reads_features
def run(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE.toml", help="The experiment, or koren for the comparisons of his paper."
        ),
    ],
    data: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Data in place of the experiment's own. Repeatable."),
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="A split, such as random, in place of its own."),
    ] = None,
    out: Out = None,
    jobs: Jobs = None,
    workers: Annotated[int, typer.Option(metavar="N", help="Runs at once, a process each.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    publish: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Put the page, figures and summary here too.")
    ] = None,
    form: OutputFormat = Format.TABLE,
    *,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Run the study in an experiment file. The same command resumes it."""
    from cfnumba.runner.studies import run_experiment

    runs = run_experiment(
        file,
        data or None,
        out,
        split=split,
        jobs=jobs,
        workers=workers,
        scheduler=scheduler,
        publish=publish,
        reading=reading,
        **features,
    )
    _print_study(runs, form)


@reads_ratings
@reads_features
def tune(
    data: OptionalData = None,
    models: Annotated[
        str, typer.Option("--models", "--model", metavar="A,B", help="The models to tune.")
    ] = "svdpp",
    metric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Such as recall@20 or file.py:function. Else rmse, or ndcg for lists.",
        ),
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", min=1, help="Trials for each model.")] = 50,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Start no trial of a model after this.")
    ] = None,
    test: Test = None,
    new_items: NewItems = False,
    validation: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Ratings that judge the trials; else a tenth is used."),
    ] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    *,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Search for a model's best settings, and print them for an experiment file and `fit`."""
    from cfnumba.runner import tuning
    from cfnumba.runner.commands import LISTS
    from cfnumba.runner.experiment import is_own
    from cfnumba.runner.model_spec import build_model, unwrapped

    found = tuning.tune(
        data,
        models,
        metric=metric,
        validation=validation,
        n_trials=trials,
        timeout=timeout,
        **features,
        test=test,
        new_items=new_items,
        seed=seed,
        jobs=jobs,
        reading=reading,
    )
    print(f"# {printable(found.attrs['data'])}")
    # On another split, rows that chose these settings would be among the test rows.
    keys: dict[str, Any] = {"seeds": [seed], "split": {"test": test.as_posix()} if test else {}}
    if seed and not test:
        keys["split"] = {"seed": seed}
    if new_items:
        keys["split"]["kind"] = "new-items"
    keys |= features
    if not found["measure"].isin(["rmse", "mae"]).all():
        n = 10 if is_own(metric) else int((metric or "").partition("@")[2] or 10)
        keys |= {"ranking": {"n": n, **LISTS}} | ({"metrics": [metric]} if is_own(metric) else {})
    print(*map(printable, tuning.as_toml(keys).split("\n")), sep="\n")
    for row in found.to_dict("records"):
        lines = [
            f"# Validation {row['measure'].upper()} {row['validation']:.4f} after "
            f"{row['n_trials']} trials ({row['n_pruned']} pruned), and "
            f"{row['untuned_validation']:.4f} untuned. Test: {row['test']:.4f}."
        ]
        if not row["parameters"]:
            lines.append("# No trial beat the defaults.")
        (table,) = tomllib.loads(row["toml"])["models"]
        if unwrapped(model := build_model(table)) is model:  # Others' estimators can't be saved.
            command = tuning.fit_command(
                data, table, seed, reading, features if model.uses_features else {}
            )
            lines += ["# To train on all the data and save the model:", f"# {command}"]
        print("", *map(printable, [*lines, *row["toml"].split("\n")]), sep="\n")


@reads_ratings
@reads_features
def profile(
    data: OptionalData = None,
    models: Annotated[
        str | None,
        typer.Option(
            "--models",
            "--model",
            metavar="A,B",
            help="Names such as svd, file.py:Class, or similarity. Koren's models if left out.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=A,B", help="Values of a parameter, such as k=100,300."),
    ] = None,
    factors: Annotated[
        str | None, typer.Option(metavar="N,N", help="Numbers of factors, such as 50,200.")
    ] = None,
    rows: Annotated[
        str | None, typer.Option(metavar="N,N", help="Numbers of training rows; else all.")
    ] = None,
    threads: Annotated[
        str | None, typer.Option(metavar="N,N", help="Numbers of threads; else 1 and every core.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Epochs; else a named model's own, or 4.")
    ] = None,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="Timings of each fit.")] = 3,
    out: Out = None,
    form: OutputFormat = Format.TABLE,
    *,
    reading: Reading,
    features: FeatureTables,
) -> None:
    """Measure where an epoch's time goes, and how it grows with settings, rows and threads."""
    texts = {"factors": factors, "rows": rows, "threads": threads}
    options: dict[str, Any] = {name: _numbers(f"--{name}", text) for name, text in texts.items()}
    swept: dict[str, list[Any]] = {}
    for setting in settings or ():
        name, equals, values = setting.partition("=")
        for key, value in (parse_setting(name + equals + each) for each in values.split(",")):
            swept.setdefault(key, []).append(value)
    from cfnumba.runner import profiling
    from cfnumba.runner.report.profile_page import as_text

    options |= {"settings": swept, "n_epochs": epochs, "repeats": repeats}
    fits = profiling.profile(data, models, **options, **features, out=out, reading=reading)
    print_message(fits.attrs["data"])
    if form == Format.TABLE:
        print(as_text(fits))
    else:
        print_frame(fits, form)
    print_message(f"profile.csv, profile.png and a page are in {fits.attrs['folder']}")


def _numbers(option: str, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise ParameterError(f"{option} takes whole numbers such as 1,2, not {text!r}.") from None


def _print_study(runs: "StudyResult", form: Format) -> None:
    from cfnumba.runner.report.context import describe_features, describe_lists
    from cfnumba.runner.report.findings import CANT_TELL, findings_of

    stored = runs.stored
    summary = stored.summary()
    described = (
        f"{each.data.describe()}. Split: {each.split}." for each in stored.study.conditions
    )
    heading = "\n".join(dict.fromkeys(described))
    if features := describe_features(stored):
        heading += f"\nFeatures: {features}."
    if lists := describe_lists(stored):
        heading += f"\nLists: {lists}."
    if form == Format.TABLE:
        print(*map(printable, heading.split("\n")), "", sep="\n")
        shown = [name for name in summary if name.partition("@")[0] not in _ONLY_IN_FILES]
        # Where only some of a model's runs are done, its mean is over other folds than the rest.
        if runs.groupby("variant")["status"].nunique().max() == 1:
            shown.remove("n_runs")
        summary = summary[shown].dropna(axis="columns", how="all")
    else:
        print_message(heading)
    if len(summary):
        exact = {name: "g" for name in summary.select_dtypes(float) if name in stored.swept}
        print_frame(summary, form, {"fit_seconds": ".3f"} | exact)
    if form == Format.TABLE and stored.study.reference and len(tests := runs.comparisons()):
        print()
        print_frame(tests, form, {"p": ".2g", "p_holm": ".2g"})
    for findings in findings_of(stored) if form == Format.TABLE and stored.study.claims else ():
        print(f"\n{printable(findings.named('', 'Claims')[1])}")
        for claim, _, gap in findings.claims:
            print(f"{gap.verdict(claim.metric) if gap else CANT_TELL:<12}{printable(claim.text)}")
    if runs["reused_seconds"].any():
        print_message("Shared preparation was done once, and counts in each fit that uses it.")
    if runs["side_by_side"].any():
        print_message(
            "The timings were taken side by side, so the runs may have slowed each other."
        )
    print_message(f"Report: {runs.attrs['report']}")
    if n_failed := int((runs["status"] == "failed").sum()):
        print_message(f"{n_failed:,} of {len(runs):,} runs failed. The same command retries them.")
    if n_failed or summary.empty:
        raise typer.Exit(SOME_RUNS_FAILED)
