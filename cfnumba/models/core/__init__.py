"""What every model shares: parameters, learned state, lists, fold-in and saving."""
