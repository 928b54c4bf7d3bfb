"""Ranking metrics, a user and a rank at a time."""

from math import log2
from statistics import mean


def ranking_metrics(lists, relevant, n, catalogue):
    """`lists` maps a user to items, best first; `relevant` maps a user to a set."""
    rows = [user_metrics(lists.get(user, []), items, n) for user, items in relevant.items()]
    offered = {item for user in relevant for item in lists.get(user, [])}
    means = {name: mean(row[name] for row in rows) for name in rows[0]}
    return means | {"coverage": len(offered) / len(catalogue)}


def user_metrics(items, relevant, n):
    hits, gain, precisions = 0, 0.0, 0.0
    for rank, item in enumerate(items, start=1):
        if item in relevant:
            hits += 1
            gain += 1 / log2(1 + rank)
            precisions += hits / rank
    best_possible = min(n, len(relevant))
    return {
        "precision": hits / n,
        "recall": hits / len(relevant),
        "ndcg": gain / sum(1 / log2(1 + rank) for rank in range(1, best_possible + 1)),
        "map": precisions / best_possible,
        "hit_rate": float(hits > 0),
    }


def share_ahead(own_score, rival_scores):
    return mean(1 if s > own_score else 0.5 if s == own_score else 0 for s in rival_scores)
