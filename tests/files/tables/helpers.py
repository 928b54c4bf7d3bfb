import ast
import gzip
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

from cfnumba import DataError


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


def workbook(**sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def text_of(rows, header="", separator=","):
    lines = [header] * bool(header) + [separator.join(map(str, row)) for row in rows]
    return "\n".join(lines) + "\n"


def with_values(values, header="user,item,rating"):
    """A file with these values, each for a pair of its own."""
    return text_of(((100 + n // 7, 500 + n % 7, each) for n, each in enumerate(values)), header)


def advice(read, content, **options):
    """The error, and every `name=value` that it offers, ready to be passed back."""
    with pytest.raises(DataError) as error:
        read(content, **options)
    offers = re.findall(r"(\w+)=(\(.*?\)|'\w+'|[-\w]+) \(--", str(error.value))
    return str(error.value), [{name: ast.literal_eval(value)} for name, value in offers]


def gzipped(content):
    return gzip.compress(content, mtime=0)


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()
