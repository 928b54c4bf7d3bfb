from cfnumba.runner.store.records import describe_value  # noqa: F401
