"""Compiling and running kernels, and their building blocks. No model's mathematics is here."""
