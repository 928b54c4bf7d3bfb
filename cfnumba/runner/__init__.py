"""Studies: experiment files, sweeps, tuning, the result store, profiling and reports."""
