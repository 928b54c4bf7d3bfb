"""Scoring a model: rating errors, ranking metrics and cross-validation."""
