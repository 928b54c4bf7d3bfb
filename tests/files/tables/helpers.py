import gzip
import io
import zipfile

import pandas as pd


def triples(ratings):
    """Rows of user, item and rating, with None for no rating."""
    rows = ratings.to_frame().astype(object)[["user", "item", "rating"]].to_numpy().tolist()
    return [(user, item, None if pd.isna(value) else value) for user, item, value in rows]


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def gzipped(content):
    return gzip.compress(content, mtime=0)


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()
