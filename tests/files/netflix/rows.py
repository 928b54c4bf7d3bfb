def rows_of(ratings):
    """(user, item, rating or None, ISO date) for each row."""
    if ratings is None:
        return None
    return [
        (user, item, rating if rating == rating else None, time.date().isoformat())
        for user, item, rating, time in ratings.to_frame().itertuples(index=False)
    ]


def contents(data):
    return [rows_of(ratings) for ratings in data]
