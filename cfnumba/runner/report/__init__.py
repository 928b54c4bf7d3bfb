"""A stored study as an HTML page, a Markdown page and PNG figures."""

from cfnumba.runner.report.pages import write_report

__all__ = ["write_report"]
