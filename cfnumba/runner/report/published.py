"""How other people's figures are named, and which of ours each one stands beside."""

from pydantic import JsonValue

from cfnumba.runner.report.results import Result
from cfnumba.runner.store.records import Published, describe_value


def describe_origin(published: list[Published], *, brief: bool = False) -> str:
    """Where some figures come from: in full for a caption, or `brief` for a panel's title."""
    if brief:
        return "Published" + ", on other data" * any(each.other_data for each in published)
    origins = (
        f"{each.source} on {each.data}" + " (not this study's data)" * each.other_data
        for each in published
    )
    return f"figures published in {'; '.join(dict.fromkeys(origins))}"


def describe_setting(parameter: str, value: JsonValue) -> str:
    """A value as the papers write it: 50 for 50.0, and ∞ for no limit on k."""
    if value is None and parameter == "k":
        return "∞"
    return describe_value(value).removesuffix(".0")


def counterpart(published: Published, value: float | None, results: list[Result]) -> Result | None:
    """Our result for the same model at this value of the parameter, if there is exactly one."""
    matches = [
        result
        for result in results
        if result.label == published.label
        and (
            published.parameter is None
            or result.runs[0].parameters.get(published.parameter, "absent") == value
        )
    ]
    return matches[0] if len(matches) == 1 else None
