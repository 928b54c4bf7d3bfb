"""All Numba code: arrays in, arrays out. Nothing here knows pandas, ids or models."""
