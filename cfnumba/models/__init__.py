"""Estimators: they check their input, prepare arrays and call kernels."""
