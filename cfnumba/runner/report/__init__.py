"""A stored study as an HTML page, a Markdown page and PNG figures."""

from cfnumba.runner.report.pages import publish_report, write_report

__all__ = ["publish_report", "write_report"]
