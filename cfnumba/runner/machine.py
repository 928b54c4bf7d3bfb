from cfnumba.runner.store.machine import this_machine  # noqa: F401
