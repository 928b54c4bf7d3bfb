"""What is kept of a study: its records, its folder and its tables."""

from cfnumba.runner.store.folder import load_study

__all__ = ["load_study"]
