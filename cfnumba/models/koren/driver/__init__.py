"""What runs the terms: the order of the updates, the parallel epoch, and every speed trick."""
