import io

import docx
import pytest
from PIL import ExifTags, Image

from arno.documents import Reading, facts
from arno.documents.decoding import Decoder
from arno.documents.markup import articles, web, word
from arno.documents.pdf import pdf_file
from arno.documents.scans import image_files
from arno.documents.tables import catalogue, grids, rows
from arno.tasks.collection.describing import overriding
from support.pdfs import pdf

VAGUE = [
    ("1850-1855", 1850, 1855),
    ("1850\N{EN DASH}55", 1850, 1855),
    ("1850-55", 1850, 1855),
    ("1850/51", 1850, 1851),
    ("1898\N{EN DASH}02", 1898, 1902),
    ("ca. 1850", 1850, None),
    ("c1850", 1850, None),
    ("[1850?]", 1850, None),
    ("1850-", 1850, None),
    ("[ca. 1850-1855]", 1850, 1855),
    ("between 1850 and 1855", 1850, 1855),
    ("dal 1850 al 1855", 1850, 1855),
    ("1850-03-04/1851-01-02", 1850, 1851),
    ("4 March 1850 - 2 May 1850", 1850, None),
    ("1850-03-04?", 1850, None),
    ("1850 (reprinted 1920)", 1850, None),
    ("1805 [i.e. 1850]", 1850, None),
    ("1850s", 1850, 1859),
    ("[185-?]", 1850, 1859),
    ("18--", 1800, 1899),
    ("sec. XIX", 1801, 1900),
    ("18th-19th century", 1701, 1900),
    ("ca. 850", 850, None),
    ("15 March 44 BC", -44, None),
    ("1200-1150 a.C.", -1200, -1150),
    ("27 BC - AD 14", -27, 14),
    ("s.d.", None, None),
    ("seconda metà del XIX secolo", 1851, 1900),
    ("II metà del XIX secolo", 1851, 1900),
    ("prima metà dell'Ottocento", 1801, 1850),
    ("1st half of the 19th century", 1801, 1850),
    ("sec. XIX ultimo quarto", 1876, 1900),
    ("mid-19th century", 1834, 1867),
    ("i primi anni del XX secolo", 1901, 1933),
    ("fine '800", 1868, 1900),
    ("fine \N{RIGHT SINGLE QUOTATION MARK}800 - inizio '900", 1868, 1933),
    ("sec. XIX ex.-XX in.", 1868, 1933),
    ("sec. XIX-XX", 1801, 2000),
    ("'800", 1801, 1900),
    ("Otto-Novecento", 1801, 2000),
    ("anni '20 del Novecento", 1920, 1929),
    ("anni Venti e Trenta del XX secolo", 1920, 1939),
    ("anni '20", None, None),
    ("fine 1800", None, None),
    ("fine 1850", 1850, None),
    ("II metà del I secolo avanti Cristo", -100, -1),
    ("MDCCCXC", 1890, None),
    ("anno M.DCC.LXXXIX.", 1789, None),
    ("mix", None, None),
    ("dopo il 1850", None, None),
    ("ante 1900", None, None),
    ("prima del 1900", None, None),
    ("fino al 1900", None, None),
    ("[not before 1850]", None, None),
    ("1850 or later", None, None),
    ("1850 (post)", None, None),
    ("before 44 BC", None, None),
    ("post 1850 - ante 1860", 1850, 1860),
    ("dal 1850 fino al 1855", 1850, 1855),
    ("1850 (after a drawing of 1820)", 1850, None),
    ("prima edizione 1850", 1850, None),
]


def expected(written, year, last_year):
    fields = {"year": year, "last_year": last_year, "date_as_written": written}
    return {name: value for name, value in fields.items() if value}


@pytest.mark.parametrize(("written", "year", "last_year"), VAGUE)
@pytest.mark.parametrize("column", ["date", "year"])
def test_a_vague_date_gives_its_years_in_a_catalogue_and_in_a_table(tmp_path, column, written, year, last_year):
    sheet = tmp_path / "sheet.csv"
    sheet.write_text(f"text,{column}\na.pdf,{written}\n")
    assert catalogue.describe(sheet, ["a.pdf"]).fields == {"a.pdf": expected(written, year, last_year)}
    [document] = rows.documents(lambda: grids.rows(sheet, ".csv", Reading(), lambda: None), Reading())
    assert document.metadata == expected(written, year, last_year)


@pytest.mark.parametrize(
    ("written", "date"),
    [
        ("1850", "1850"),
        ("1901-02", "1901-02"),
        ("marzo 1850", "1850-03"),
        ("2020-03-04T10:30:00.5+10:00", "2020-03-04"),
        ("Tue, 03 Mar 2020 10:00:00 +1000", "2020-03-03"),
    ],
)
def test_an_exact_date_is_not_kept_as_written(written, date):
    assert facts.dated(written) == {"date": date, "year": int(date[:4])}


def test_two_digits_after_a_year_end_a_span_in_a_column_of_years():
    assert facts.of_year("1901-02") == expected("1901-02", 1901, 1902)
    assert facts.of_year("1850") == {"year": 1850}


def test_a_stated_year_holds_over_that_of_a_date():
    assert facts.united(facts.dated("1850-55"), facts.of_year("1850")) == expected("1850-55", 1850, 1855)
    assert facts.united(facts.dated("1850-55"), facts.of_year("1860")) == expected("1850-55", 1860, None)
    assert facts.united(facts.dated("ca. 1850"), facts.of_year("s.d.")) == expected("ca. 1850", 1850, None)


def test_a_catalogues_year_puts_aside_the_files_own_span():
    assert overriding(facts.dated("1850-55"), {"year": 1860}) == {"year": 1860}


def test_a_page_may_state_a_span():
    page = b'<meta name="DC.date" content="1850-1855"><p>Words'
    assert web.read(page, Decoder()).metadata == expected("1850-1855", 1850, 1855)


@pytest.mark.parametrize(
    ("source", "metadata"),
    [
        ('<bibl><date notBefore="1850" notAfter="1855"/></bibl>', expected("1850/1855", 1850, 1855)),
        ("<msDesc><origDate>ca. 1450</origDate></msDesc>", expected("ca. 1450", 1450, None)),
        ('<bibl><date notAfter="1855"/></bibl>', expected("not after 1855", None, None)),
        ("<bibl>An undated letter</bibl>", {}),
        ("<p>Born digital</p>", {"date": "2019", "year": 2019}),
    ],
)
def test_tei_is_dated_by_its_source_and_not_by_its_encoding(source, metadata):
    header = f"<publicationStmt><date>2019</date></publicationStmt><sourceDesc>{source}</sourceDesc>"
    assert articles.read(f"<TEI><teiHeader>{header}</teiHeader><text>a</text></TEI>".encode()).metadata == metadata


def test_the_day_on_which_a_file_was_made_is_no_date(tmp_path):
    file = tmp_path / "file"
    properties = b"90 0 obj<</Title(Senso)/CreationDate(D:20190304)>>endobj\ntrailer"
    file.write_bytes(pdf([(20, 200, "Words")]).replace(b"/Root", b"/Info 90 0 R/Root").replace(b"trailer", properties))
    assert pdf_file.read(file, Reading(), lambda: None).metadata == {"title": "Senso"}
    docx.Document().save(file)
    assert "year" not in word.read(file, Reading()).metadata


@pytest.mark.parametrize(("shade", "year"), [("white", None), ("black", 2019)])
def test_the_day_of_taking_dates_a_photograph_and_not_a_page(tmp_path, monkeypatch, shade, year):
    monkeypatch.setattr(image_files, "lacking", lambda language: "No Tesseract")
    exif = Image.Exif()
    exif[ExifTags.Base.ImageDescription] = "The flood"
    exif[ExifTags.Base.DateTimeOriginal] = "2019:03:04 10:00:00"
    Image.new("L", (40, 40), shade).save(out := io.BytesIO(), "JPEG", exif=exif)
    (tmp_path / "file").write_bytes(out.getvalue())
    assert image_files.read(tmp_path / "file", Reading(), lambda: None).metadata.get("year") == year
