import pytest

from cfnumba import DataError, Notice
from cfnumba.files.tables.titles import read_titles
from tests.files.tables.helpers import parquet, zipped

TITLES = {"1": "Zoë", "2": 'One, "Two",Three', "30": "1999"}
QUOTED = '1,Zoë\n2,"One, ""Two"",Three"\n30,1999\n'

FILES = {
    "own": "id,title\n" + QUOTED,
    "own, other names": "My films\n\nID,Film\n" + QUOTED,
    "own, no header": QUOTED,
    "own, unquoted": 'item,name\n1,Zoë\n2,One, "Two",Three\n30,1999\n',
    "other order": 'year;Title;movieId\n1;Zoë;1\n1;One, "Two",Three;2\n;1999;30\n',
    "colons": '1::Zoë::A|B\n2::One, "Two",Three::A\n30::1999::\n'.encode("latin-1"),
    "bars": '1|Zoë||0|1\n2|One, "Two",Three||0|0\n30|1999||1|1\n',
    "years": '1,2003,Zoë\n2,NULL,One, "Two",Three\n30,1999,1999\n'.encode("latin-1"),
    "zip": zipped({"ratings.csv": "", "movies.csv": QUOTED}),
    "parquet": parquet(id=[1, 2, 30], title=list(TITLES.values())),
}


@pytest.mark.parametrize("name", FILES)
def test_the_same_titles(write, name):
    assert read_titles(write(FILES[name])) == TITLES


def test_ids_are_keyed_by_their_text(write):
    assert list(read_titles(write("007,A\n7,B\ne\u0301,C\n'=1,D\n"))) == ["007", "7", "é", "=1"]


def test_a_second_title_is_reported(write):
    with pytest.warns(Notice, match="second title"):
        assert read_titles(write("1,A\n1,B\n")) == {"1": "B"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("movieId,year,genres\n1,2000,Drama\n", "name one id and one title"),
        ("id,title\n", "no titles"),
        ("id,title\n1,A\n,B\n", "Line 3 has no id"),
        ("id,title,year\n1,Heat, The,1995\n", "Line 2 has 4 cells"),
    ],
)
def test_the_cause_is_named(write, content, message):
    with pytest.raises(DataError, match=message):
        read_titles(write(content))


@pytest.mark.parametrize(
    ("encoding", "titles"),
    [
        ("cp1251", ["Ирония судьбы", "Сталкер", "Брат 2"]),
        ("gb18030", ["霸王别姬", "卧虎藏龙", "活着"]),
        ("cp932", ["七人の侍", "となりのトトロ", "アキラ"]),
        ("cp1250", ["Człowiek z żelaza", "Nóż w wodzie", "Popiół i diament"]),
        ("cp1250", ["Ostře sledované vlaky", "Pelíšky", "Hoří, má panenko"]),
        ("cp1253", ["Κυνόδοντας", "Ο Θίασος", "Πολίτικη κουζίνα"]),
        ("cp1254", ["Kış Uykusu", "Eşkıya", "Babam ve Oğlum"]),
        ("cp949", ["기생충", "올드보이", "살인의 추억"]),
        ("cp950", ["臥虎藏龍", "悲情城市", "飲食男女"]),
        ("cp1252", ["Coração", "“Ça”", "Amélie"]),
    ],
)
def test_titles_from_a_spreadsheet_in_another_script(write, encoding, titles):
    content = "".join(f"{n},{title}\n" for n, title in enumerate(titles)).encode(encoding)
    assert list(read_titles(write(content)).values()) == titles


def test_any_other_encoding_can_be_named(write):
    assert read_titles(write("1,Łódź".encode("cp1250")), encoding="cp1250") == {"1": "Łódź"}


def test_a_title_with_spaces_may_follow_any_white_space(write):
    titles = read_titles(write("id title\n1 Heat\n2\tThe Big Sleep\n 3  Rear Window\n"))
    assert titles == {"1": "Heat", "2": "The Big Sleep", "3": "Rear Window"}


def test_a_notice_names_an_encoding_that_is_only_the_likeliest(write):
    with pytest.warns(UserWarning, match="Read as cp1251, which gives '1,Сталкер'.*--encoding"):
        read_titles(write("1,Сталкер\n2,Ирония судьбы\n".encode("cp1251")))


def test_a_title_is_known_by_a_whole_word(write):
    assert read_titles(write("id,subtitle,film_name\n1,Part two,Heat\n")) == {"1": "Heat"}
