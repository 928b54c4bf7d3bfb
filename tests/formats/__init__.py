"""Files written by earlier formats. They are never made again: later code must open them as is."""
