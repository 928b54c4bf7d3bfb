"""The terms of Koren's formulas. Each has its weights, its part of the score and its rule."""
