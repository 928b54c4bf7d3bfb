"""What to run: an experiment file, its models, its data, and the list of runs that they make."""
