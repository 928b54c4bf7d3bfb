"""Models that learn what people choose, and `Recommender`, which picks among them."""
