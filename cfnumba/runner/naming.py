from cfnumba.runner.plan.model_spec import build_model, parameters_of, short_name  # noqa: F401
