from cfnumba.runner.plan.sources import load_source  # noqa: F401
