"""Slides, e-books, OpenDocument, RTF, hOCR and JPEG 2000, alone and within an archive or a mail."""

import io
import shutil
import zipfile
from email.message import EmailMessage

import pptx
import pytest
from lxml import etree
from PIL import Image
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from arno.documents import TRANSCRIPTION, Mark, Reader, Reading, Unreadable, beside
from arno.documents.scans import page_image
from support.lab import REPOSITORY, unavailable

SAMPLES = REPOSITORY / "tests/fixtures/everyday-files/index"
BOX = (0, 0, 10**6, 10**6)
EQUATION = """<mc:AlternateContent xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006"
xmlns:m="http://schemas.openxmlformats.org/officeDocument/2006/math" xmlns="urn:any"><mc:Choice><sp><txBody><p><t>So </t>
<m:oMath><m:f><m:num><m:t>a</m:t></m:num><m:den><m:t>b</m:t></m:den></m:f></m:oMath></p></txBody></sp></mc:Choice>
<mc:Fallback><sp><txBody><p><t>A picture</t></p></txBody></sp></mc:Fallback></mc:AlternateContent>"""
HOCR = """<?xml version="1.0" encoding="UTF-8"?><html><head><title/></head><body>
<div class='ocr_page' title='bbox 0 0 9 9; ppageno 0; lpageno iv'><p class='ocr_par'>
<span class='ocr_line'><span class='ocrx_word'>La</span><span class='ocrx_word'>lan-</span></span>
<span class='ocr_line'><span class='ocrx_word'>terna</span> <span class='ocrx_word'>
 <span class='ocrx_cinfo'>p</span>
 <span class='ocrx_cinfo'>iù</span></span></span></p></div>
<div class='ocr_page'></div><div class='ocr_page'><span class='ocr_line'>Fine.</span></div></body></html>"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")

    def read(data, suffix, near=()):
        (folder / "file").write_bytes(data.encode() if isinstance(data, str) else data)
        return list(reader.read(folder / "file", suffix, near))

    with Reader(Reading(), folder / "scratch") as reader:
        yield read


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return out.getvalue()


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture(scope="module")
def lecture():
    deck = pptx.Presentation()
    first, hidden, third = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in range(3))
    first.shapes.title.text = "Rivers"
    first.placeholders[1].text = "The Arno\vin flood\nThe Po"
    first.shapes._spTree.append(first.shapes.title.element)  # The title is drawn last.
    first.notes_slide.notes_text_frame.text = "Ask about 1966."
    hidden.shapes.title.text = "Exam answers"
    hidden.element.set("show", "0")
    table = third.shapes.add_table(2, 2, *BOX).table
    for cell, text in zip(table.iter_cells(), ["River", "km", "Arno", "241"], strict=True):
        cell.text = text
    third.shapes.add_group_shape().shapes.add_group_shape().shapes.add_textbox(*BOX).text = "Grouped"
    unseen = third.shapes.add_textbox(*BOX)
    unseen.text = "Unseen"
    unseen.element.nvSpPr.cNvPr.set("hidden", "1")
    chart = CategoryChartData()
    chart.categories = ["Pisa"]
    chart.add_series("Rain", [1.5])
    third.shapes.add_chart(XL_CHART_TYPE.PIE, *BOX, chart)
    third.shapes._spTree.append(etree.fromstring(EQUATION))
    deck.core_properties.author = "Ada Re"
    deck.save(out := io.BytesIO())
    return out.getvalue()


def test_each_slide_is_a_page_and_a_hidden_one_is_named(read, lecture):
    [document] = read(lecture, ".pptx")
    assert document.pages == (
        (1, "Rivers\n\nThe Arno\nin flood\nThe Po\n\nAsk about 1966."),
        (3, "River | km\nArno | 241\n\nGrouped\n\nRain; Pisa\n\nSo a/b"),
    )
    assert document.metadata == {"title": "Rivers", "author": "Ada Re"}
    assert document.remarks == (
        "It has hidden slides, which were left out: 2.",
        "It has speaker's notes, which its readers can find, on slides: 1.",
    )


def test_a_slide_show_is_read_as_a_presentation(read, lecture):
    members = members_of(lecture)
    members["[Content_Types].xml"] = members["[Content_Types].xml"].replace(b"presentation.main", b"slideshow.main")
    assert read(zipped(members), ".ppsx") == read(lecture, ".pptx")


def book(**changes):
    package = """<package xmlns="http://www.idpf.org/2007/opf" xmlns:opf="http://www.idpf.org/2007/opf" xmlns:dc="urn:dc">
    <metadata><dc:title>Racconti</dc:title><dc:creator>Verga</dc:creator><dc:date opf:event="modification">2020</dc:date>
    <dc:date opf:event="publication">1880</dc:date></metadata>
    <manifest><item id="a" href="citt%C3%A0%201.xhtml"/><item id="b" href="../b.xhtml"/></manifest>
    <spine><itemref idref="b"/><itemref idref="a"/></spine></package>"""
    members = {
        "META-INF/container.xml": '<container><rootfile full-path="text/book.opf"/></container>',
        "text/book.opf": package,
        "text/città 1.xhtml": "<html><head><title/><script src='a'/></head><body><p>Second</p></body></html>",
        "b.xhtml": "<html><body><p>First<a epub:type='noteref'>1</a></p></body></html>",
    }
    if locked := changes.get("locked"):
        members["META-INF/encryption.xml"] = f'<encryption><CipherReference URI="{locked}"/></encryption>'
    members.pop(changes.get("without"), None)
    return zipped(members)


def test_a_book_is_read_in_the_order_of_its_spine(read):
    [document] = read(book(locked="font.otf"), ".epub")
    assert document.text == "First\n\nSecond"
    assert document.metadata == {"title": "Racconti", "author": "Verga", "date": "1880", "year": 1880}


def open_document(body="", manifest=""):
    members = members_of((SAMPLES / "letter.odt").read_bytes())
    members["content.xml"] = members["content.xml"].replace(b"</office:text>", f"{body}</office:text>".encode())
    end = b"</manifest:manifest>"
    members["META-INF/manifest.xml"] = members["META-INF/manifest.xml"].replace(end, manifest.encode() + end)
    members["meta.xml"] = "<meta><title>Lettera</title><initial-creator>Ada</initial-creator><date>2020</date></meta>"
    return zipped(members)


def test_opendocument_gives_its_notes_and_tables_and_not_what_was_deleted(read):
    body = (
        "<text:tracked-changes><text:p>Deleted</text:p></text:tracked-changes>"
        "<text:p>One<text:note><text:note-citation>1</text:note-citation><text:note-body><text:p>A note</text:p>"
        "</text:note-body></text:note><text:s/>t<text:span>wo</text:span></text:p>"
        "<table><table-row><table-cell><text:p>a</text:p></table-cell><table-cell><text:p>b</text:p></table-cell>"
        "</table-row></table>"
    )
    [document] = read(open_document(body), ".odt")
    assert document.text == "Lettera sul vecchio granaio.\n\nOne two\n\nA note\n\na | b"
    assert document.metadata == {"title": "Lettera", "author": "Ada"}


RTF = (
    r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0\fcharset0 Times;}{\f1\fcharset204 Times;}}"
    r"{\info{\title Citt\'e0}{\author Ada}{\creatim\yr2020}}\f0 Pi\'f9 {\f1 \'d0\'e5\'ea\'e0}"
    r"{\footnote\pard A note}{\cf1\deleted gone}{\v unseen} \u-10179?\u-8704? \{b\}\par "
    r'{\field{\*\fldinst{HYPERLINK "http://a.example"}}{\fldrslt{\ul A link}}}\par a\par\cell b\cell\row}'
)


def test_rtf_gives_its_scripts_and_notes_and_not_what_was_deleted(read):
    [document] = read(RTF, ".rtf")
    assert document.text == "Più Река 😀 {b}\n\nA link\n\na | b\n\nA note"
    assert document.metadata == {"title": "Città", "author": "Ada"}


@pytest.mark.parametrize(
    ("body", "has_hidden_text"),
    [
        (r"a \v secret\v0 b", True),
        (r"a {\v x\v0 b}", True),
        (r"a \v \'e0\u8364?\emdash\{{\b x}\plain b", True),
        (r"a {\v{\footnote\pard\plain secret}}b", True),
        (r"a \deleted gone\par\deleted0 b", False),
        (r"{\stylesheet{\*\cs9\v Hidden;}}a {\v\par}\vertalt b", False),
    ],
)
def test_rtf_leaves_out_just_the_hidden_text_and_says_so(read, body, has_hidden_text):
    [document] = read(rf"{{\rtf1 {body}}}", ".rtf")
    assert document.text == "a b"
    assert ("It has hidden text, which was left out." in document.remarks) == has_hidden_text


@pytest.mark.parametrize("suffix", [".hocr", ".html"])
def test_hocr_is_read_by_page(read, suffix):
    [document] = read(HOCR, suffix)
    assert document.pages == ((1, "La lanterna più"), (3, "Fine."))
    assert document.marks == (Mark(1, 0, "iv"),)


def test_jpeg_2000_takes_its_text_from_the_hocr_beside_it(read, tmp_path):
    assert beside.candidates(["a.jp2", "a.hocr"]) == {"a.jp2": [(".hocr", "a.hocr")]}
    (tmp_path / "a.hocr").write_text("<div class='ocr_page'><span class='ocr_line'>Transcribed</span></div>")
    [document] = read((SAMPLES / "scan.jp2").read_bytes(), ".jp2", [(".hocr", tmp_path / "a.hocr")])
    assert document.pages == ((1, "Transcribed"),)
    assert document.metadata == {TRANSCRIPTION: ".hocr"}


def test_jpeg_2000_is_recognised_and_drawn(read):
    assert Image.open(io.BytesIO(page_image.draw(SAMPLES / "scan.jp2", ".jp2", 1))).format == "JPEG"
    if not shutil.which("tesseract"):
        unavailable("Tesseract is not installed")
    assert "lanterna" in read((SAMPLES / "scan.jp2").read_bytes(), ".jp2")[0].text


def test_each_format_is_read_within_an_archive_within_a_mail(read, lecture):
    members = {name: (SAMPLES / name).read_bytes() for name in ("book.epub", "letter.odt", "legacy.txt")}
    members |= {"a.rtf": RTF, "a.hocr": HOCR, "table.txt": "id\ttext\n1\tA row\n".encode("utf-16")}
    mail = EmailMessage()
    mail["Subject"] = "Slides"
    kind = "vnd.openxmlformats-officedocument.presentationml.presentation"
    mail.add_attachment(lecture, maintype="application", subtype=kind)
    mail.add_attachment(zipped(members), maintype="application", subtype="zip", filename="more.zip")
    documents = read(mail.as_bytes(), ".eml")
    assert [document.member for document in documents] == [None, "attachment.pptx", *(f"more.zip/{n}" for n in members)]
    assert documents[2].text == "Venne il tempo della vendemmia."
    assert documents[-1].text == "A row"
    hidden, noted, guessed, left_out = documents[0].remarks
    assert noted.startswith("attachment.pptx: It has speaker's notes")
    assert hidden.startswith("attachment.pptx: It has hidden slides")
    assert guessed.startswith("more.zip/legacy.txt: It is not UTF-8, and was read as cp1251.")
    assert left_out == "more.zip/a.rtf: It has hidden text, which was left out."


@pytest.mark.parametrize(
    ("data", "suffix", "cause"),
    [
        *(("not what it says", suffix, "damaged") for suffix in (".pptx", ".epub", ".odt", ".rtf", ".hocr", ".jp2")),
        (book(locked="b.xhtml"), ".epub", "encrypted: .*DRM"),
        (book(without="b.xhtml"), ".epub", "damaged: It lacks its part b.xhtml"),
        (open_document(manifest="<manifest:encryption-data/>"), ".odt", "encrypted"),
        (RTF[:-1], ".rtf", "damaged: .*cut short"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_set_aside_with_the_cause(read, data, suffix, cause):
    with pytest.raises(Unreadable, match=f"^{cause}"):
        read(data, suffix)


def test_opendocument_leaves_out_and_names_what_a_style_hides(read):
    body = (
        '<text:p text:style-name="Heir">Answers</text:p>'
        '<text:p text:style-name="Shown">One <text:span text:style-name="Span">secret </text:span>two</text:p>'
        '<text:p><text:hidden-paragraph text:is-hidden="true"/>Marks</text:p>'
    )
    styles = """<office:automatic-styles xmlns:s="urn:oasis:names:tc:opendocument:xmlns:style:1.0">
    <s:style s:name="Base" s:family="paragraph"><s:text-properties text:display="none"/></s:style>
    <s:style s:name="Heir" s:family="paragraph" s:parent-style-name="Base"/>
    <s:style s:name="Shown" s:family="paragraph" s:parent-style-name="Base"><s:text-properties text:display="true"/>
    </s:style><s:style s:name="Span" s:family="text"><s:text-properties text:display="none"/></s:style>
    </office:automatic-styles><office:body>"""
    members = members_of(open_document(body))
    members["content.xml"] = members["content.xml"].replace(b"<office:body>", styles.encode())
    [document] = read(zipped(members), ".odt")
    assert document.text == "Lettera sul vecchio granaio.\n\nOne two"
    assert document.remarks == ("It has hidden text, which was left out.",)


def test_opendocument_gives_its_formulas_and_charts_and_names_other_objects(read):
    body = """<text:p xmlns:d="urn:oasis:names:tc:opendocument:xmlns:drawing:1.0" xmlns:x="http://www.w3.org/1999/xlink">
    So<d:frame><d:object x:href="./A"/></d:frame>and<d:frame><d:object x:href="./B"/></d:frame>
    <d:frame d:name="Budget"><d:object-ole x:href="./C"/></d:frame></text:p>"""
    members = members_of(open_document(body))
    members["A/content.xml"] = "<math><semantics><mi>E</mi><annotation>E = m c^2</annotation></semantics></math>"
    members["B/content.xml"] = (
        '<a><body><chart><title><p>Rain</p></title><cell><p>Pisa</p></cell><cell value-type="float"><p>1.5</p></cell>'
        "</chart></body></a>"
    )
    [document] = read(zipped(members), ".odt")
    assert document.text.endswith("So E = m c^2 and Rain; Pisa")
    assert document.remarks == ("It has embedded objects, which were not read: Budget.",)


def test_rtf_gives_the_letters_of_the_symbol_font_and_counts_unknown_symbols(read):
    source = (
        r"{\rtf1\ansi{\fonttbl{\f0\fcharset0 Times;}{\f1\fcharset2{\*\panose 0505}Symbol;}{\f2\fcharset2 Wingdings;}}"
        r"\f0 a {\f1 bD\'6d\'b1\u-3977?} b {\f1\'31} {\f2\u61514?} "
        r'{\field{\*\fldinst SYMBOL 112 \\f "Symbol" \\s 12}{\fldrslt\f1\fs24}} \f1 W\plain  end}'
    )
    [document] = read(source, ".rtf")
    assert document.text == "a βΔμ±ω b 1 π Ω end"
    assert document.remarks == ("It has 1 symbol with no known character in Unicode, which Arno left out.",)


def slide_of(rows, title="", author=""):
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    for row, texts in enumerate(rows):
        for column, text in enumerate(texts):
            shapes.add_textbox(column * 11 * 10**5, row * 11 * 10**5, 10**6, 10**6).text = text
    deck.core_properties.title = title
    deck.core_properties.author = author
    deck.save(out := io.BytesIO())
    return out.getvalue()


def test_headings_side_by_side_keep_their_texts(read):
    [document] = read(slide_of([["Arno", "Po"], ["It runs through Pisa", "It runs through Turin"]]), ".pptx")
    assert document.text.split("\n\n") == ["Arno", "It runs through Pisa", "Po", "It runs through Turin"]


def test_a_table_made_of_text_boxes_is_read_by_rows(read):
    [document] = read(slide_of([["Po", "652"], ["Arno", "241 km"]]), ".pptx")
    assert document.text.split("\n\n") == ["Po", "652", "Arno", "241 km"]


@pytest.mark.parametrize(
    "title", ["Presentation", "PowerPoint Presentation", "Title", "Presentazione standard di PowerPoint"]
)
def test_the_properties_of_a_template_are_no_title_and_no_author(read, title):
    assert read(slide_of([["Words"]], title, "python-pptx"), ".pptx")[0].metadata == {}
    assert read(rf"{{\rtf1{{\info{{\title {title}}}{{\author User}}}}Words}}", ".rtf")[0].metadata == {}


def test_a_title_may_start_as_that_of_a_template_does(read):
    title = "Presentation of the Virgin"
    assert read(slide_of([["Words"]], title), ".pptx")[0].metadata == {"title": title}
