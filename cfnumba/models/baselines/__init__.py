"""The simplest models, which the others start from and are measured against."""
