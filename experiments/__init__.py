"""One file for each question. Run the scripts from the top folder, as `python -m experiments.X`."""
