import io
import random
import shutil
import struct
import unicodedata

import pypdfium2
import pytest
from lxml import etree
from PIL import ExifTags, Image, ImageFilter, PngImagePlugin

from arno.documents import Reading, Unreadable, lines
from arno.documents.decoding import Decoder
from arno.documents.document_types import DOUBTFUL, TRANSCRIPTION, UNREAD, Mark
from arno.documents.pdf import broken_words, pdf_file
from arno.documents.scans import image_files, ocr, ocr_xml, transcriptions
from support.lab import unavailable
from support.pdfs import drawn_pdf

LINES = ["The psalter was given to the library", "together with many other books"]
WORDS = " ".join(LINES)
NOTICE = ["This copy is supplied for private study only, and may not be reproduced without written consent."] * 4
PICTURE = "q 400 0 0 300 0 0 cm/P Do Q\n"
NO_TESSERACT = {"ocr_language": "absent"}


def printed(rows, x=30, y=200, size=12, hidden=False):
    shown = "".join(f"({row})Tj T*" for row in rows)
    return f"BT/F {size} Tf {1.3 * size} TL {3 * hidden} Tr {x} {y} Td{shown} ET\n"


def picture(rows=LINES):
    return pypdfium2.PdfDocument(drawn_pdf(printed(rows)))[0].render(scale=2.5, grayscale=True).to_pil().copy()


def photograph():
    noise = Image.frombytes("L", (160, 120), random.Random(1).randbytes(160 * 120))
    return noise.resize((640, 480), Image.Resampling.BICUBIC)


def saved(image, kind="PNG", **options):
    image.save(out := io.BytesIO(), kind, **options)
    return out.getvalue()


def exif(**tags):
    block = Image.Exif()
    for name, value in tags.items():
        inner = name in ("UserComment", "DateTimeOriginal")
        (block.get_ifd(ExifTags.IFD.Exif) if inner else block)[ExifTags.Base[name]] = value
    return block


def flat(document):
    return " ".join(document.text.split())


@pytest.fixture
def read(tmp_path):
    def read(data, **options):
        (file := tmp_path / "file").write_bytes(data)
        return (pdf_file if data.startswith(b"%PDF") else image_files).read(file, Reading(**options), lambda: None)

    return read


@pytest.fixture
def passes(monkeypatch):
    """Gets an entry each time that Tesseract reads."""
    if not shutil.which("tesseract"):
        unavailable("Tesseract is not installed")
    made, pages = [], ocr.Tesseract.pages
    monkeypatch.setenv("OMP_THREAD_LIMIT", "1")
    monkeypatch.setattr(ocr.Tesseract, "pages", lambda self, image: made.append(1) or pages(self, image))
    return made


def test_an_upright_page_takes_one_pass(read, passes):
    for data in (saved(picture()), drawn_pdf(PICTURE, picture=picture())):
        document = read(data)
        assert flat(document) == WORDS
        assert document.metadata == {}
    assert len(passes) == 2


@pytest.mark.parametrize(
    "angle", [90, 180, 8, *(pytest.param(each, marks=pytest.mark.long) for each in (270, -5, 174, 97))]
)
def test_a_turned_image_is_read(read, passes, angle):
    document = read(saved(picture().rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=255)))
    assert flat(document) == WORDS
    assert document.metadata == {}


def test_a_pdf_that_is_turned_wrongly_is_read(read, passes):
    assert flat(read(drawn_pdf(PICTURE, picture=picture(LINES[:1]), page_entries="/Rotate 90"))) == LINES[0]


def test_the_orientation_in_exif_is_followed(read, passes):
    assert flat(read(saved(picture().rotate(90, expand=True), "JPEG", exif=exif(Orientation=6)))) == WORDS
    assert len(passes) == 1


def test_each_page_of_a_tiff_is_turned_by_itself(read, passes):
    pages = [Image.new("L", (200, 200), 255), picture(LINES[1:]).rotate(180)]
    document = read(saved(picture(LINES[:1]), "TIFF", save_all=True, append_images=pages))
    assert document.pages == ((1, LINES[0]), (2, ""), (3, LINES[1]))


@pytest.mark.parametrize(
    ("stamp", "y", "angle"),
    [
        (NOTICE, 30, 0),
        pytest.param(NOTICE, 120, 0, marks=pytest.mark.long),
        pytest.param(NOTICE * 2, 55, 180, marks=pytest.mark.long),
        pytest.param(NOTICE[:1], 30, 180, marks=pytest.mark.long),
    ],
)
def test_a_scan_with_a_notice_is_read(read, passes, stamp, y, angle):
    data = drawn_pdf(PICTURE + printed(stamp, y=y, size=5), picture=picture().rotate(angle))
    assert flat(read(data)) == " ".join([WORDS, *stamp])


def test_a_scan_with_a_notice_is_listed_when_it_cannot_be_read(read):
    data = drawn_pdf(PICTURE + printed(NOTICE, y=30, size=5), picture=picture())
    assert read(data, **NO_TESSERACT).metadata == {UNREAD: [1]}


def test_a_layer_of_ocr_and_text_over_a_photograph_are_kept(read, passes):
    for page, image in (
        (PICTURE + printed(NOTICE, size=7, hidden=True), picture()),
        (printed(NOTICE, size=7) + PICTURE, picture()),
        (PICTURE + printed(NOTICE, size=7), photograph()),
    ):
        assert flat(read(drawn_pdf(page, picture=image))) == " ".join(NOTICE)
    assert not passes


def test_forced_ocr_replaces_the_text_layer(read, passes):
    data = drawn_pdf(PICTURE + printed(["Tlie psa1ter vvas giveu"], hidden=True), picture=picture(LINES[:1]))
    assert flat(read(data)) == "Tlie psa1ter vvas giveu"
    assert flat(read(data, force_ocr=True)) == LINES[0]
    assert read(data, force_ocr=True, **NO_TESSERACT).metadata == {UNREAD: [1]}


def test_a_page_of_low_confidence_is_listed(read, passes):
    blurred = picture(LINES * 2).filter(ImageFilter.GaussianBlur(3.4))
    document = read(saved(picture(), "TIFF", save_all=True, append_images=[blurred]))
    assert document.metadata == {DOUBTFUL: [2]}
    assert dict(document.pages)[2]


def test_page_labels_are_marks(read):
    pages = [printed(["words"])] * 3
    labelled = drawn_pdf(*pages, catalog="/PageLabels<</Nums[0<</S/r>> 1<</S/D/St 137/P(A-)>>]>>")
    assert read(labelled).marks == (Mark(1, 0, "i"), Mark(2, 0, "A-137"), Mark(3, 0, "A-138"))
    assert read(drawn_pdf(*pages)).marks == ()


@pytest.mark.parametrize(
    ("entry", "author"),
    [
        ("De Marchis, Anna Maria; Bo, Ugo", ["De Marchis, Anna Maria", "Bo, Ugo"]),
        ("Anna Neri, Ugo Bo and Ada Re", ["Anna Neri", "Ugo Bo", "Ada Re"]),
        ("Neri, Anna", "Neri, Anna"),
        ("anonymous", None),
    ],
)
def test_a_pdf_states_its_authors(read, entry, author):
    assert read(drawn_pdf(printed(["words"]), info=f"/Author({entry})")).metadata.get("author") == author


@pytest.mark.parametrize("foot", ["", "12", "Annals of the library 12"])
@pytest.mark.parametrize("head", ["", "xiii", "A history of books", "13 THE LIBRARY"])
def test_a_word_broken_across_pages_is_joined(read, foot, head):
    first = printed(["The reading room holds an old anti-"]) + printed([foot], y=20)
    second = printed([head], y=280) + printed(["phonary, painted by the monks of the town."])
    assert [text.split() for _, text in read(drawn_pdf(first, second)).pages] == [
        f"The reading room holds an old antiphonary, {foot}".split(),
        f"{head} painted by the monks of the town.".split(),
    ]


def test_a_word_is_joined_past_footnotes():
    pages = broken_words.joined(["an anti-\n\n1 See\nthe\nolder\ncatalogue.", "phonary was"])
    assert lines.mended(pages) == ["an antiphonary\n\n1 See the older catalogue.", "was"]


@pytest.mark.parametrize(
    "pages",
    [
        ["in the Anglo-", "Saxon towns the people\nlived by their trade"],
        [f"a bro{lines.BREAK}ken word and", "then more"],
        ["from 1914-", "onwards"],
        ["a dash -", "and more"],
    ],
)
def test_other_ends_of_pages_are_left(pages):
    assert broken_words.joined(pages) == pages


def test_forms_and_comments_are_read(read):
    widgets = [
        "/FT/Tx/T(a)/TU(Title)/V(A bestiary)",
        "/FT/Tx/T(b)/Ff 8192/V(a password)",
        "/FT/Ch/T(c)/Ff 131072/Opt[[(1)(Pisa)][(2)(Lucca)]]/V(2)",
        "/FT/Btn/T(Unticked)/V/Off",
        "/FT/Btn/T(Urgent)/V/Yes/AS/Yes/AP<</N<</Yes 5 0 R>>>>",
    ]
    others = "<</Subtype/Text/Rect[0 0 9 9]/Contents(See the griffin)>><</Subtype/Link/Rect[0 0 9 9]/Contents(no)>>"
    annotations = "".join(f"<</Subtype/Widget/Rect[0 0 90 20]{each}>>" for each in widgets) + others
    data = drawn_pdf(printed(["Request"]), page_entries=f"/Annots[{annotations}]", catalog="/AcroForm<</Fields[]>>")
    assert read(data).text.split("\n\n") == ["Request", "Title: A bestiary", "Lucca", "Urgent: Yes", "See the griffin"]


def test_accents_drawn_apart_join_their_letters(read):
    """As TeX sets them: the accent, a step back, and the letter. Over a capital, the accent is raised."""
    codes = dict(
        zip(
            "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u0327\u030b\u030c",
            ["301", "302", "303", "304", "305", "306", "307", "310", "312", "313", "315", "317"],
            strict=True,
        )
    )
    widths = {"i": 278, "c": 500, "z": 500, "s": 500, "E": 667, "A": 667}
    words = "École città più naïve fête señor Erdős façade češi ā ğ ż å CITTÀ di È vero"
    page = "BT/F 12 Tf 20 200 Td"
    for character in words:
        letter, *mark = unicodedata.normalize("NFD", character)
        if not mark:
            page += f"({letter})Tj"
            continue
        inset = (widths.get(letter, 556) - 333) / 2
        page += f" {2.4 * letter.isupper()} Ts[{-inset}(\\{codes[mark[0]]}){333 + inset}]TJ 0 Ts"
        page += r"(\365)Tj" if letter == "i" else f"({letter})Tj"
    plain = printed([r"run \301ls\301 in ~ann for x^n."], y=186)
    assert flat(read(drawn_pdf(f"{page} ET\n{plain}"))) == f"{words} run `ls` in ~ann for x^n."


ALTO = """<alto xmlns="{}"><Layout>
<Page PHYSICAL_IMG_NR="7" PRINTED_IMG_NR="iv">
  <BottomMargin><TextBlock><TextLine><String CONTENT="Foot"/></TextLine></TextBlock></BottomMargin>
  <PrintSpace><ComposedBlock><TextBlock>
    <TextLine><String CONTENT="Old"/><SP/><String CONTENT="por"/><HYP CONTENT="¬"/></TextLine>
    <TextLine><String CONTENT="tolan"/><String CONTENT="Zuk" SUBS_TYPE="HypPart1" SUBS_CONTENT="Zucker"/><HYP/></TextLine>
  </TextBlock></ComposedBlock></PrintSpace></Page>
<Page PHYSICAL_IMG_NR="8"><PrintSpace><TextBlock>
  <TextLine><String CONTENT="ker," SUBS_TYPE="HypPart2" SUBS_CONTENT="Zucker"/><String CONTENT="more"/></TextLine>
</TextBlock></PrintSpace></Page></Layout></alto>"""


@pytest.mark.parametrize("namespace", ["", *(f"http://www.loc.gov/standards/alto/ns-v{n}#" for n in (2, 3, 4))])
def test_alto(namespace):
    document = ocr_xml.read(etree.fromstring(ALTO.format(namespace)))
    assert document.pages == ((7, "Old portolan Zucker,\n\nFoot"), (8, "more"))
    assert document.marks == (Mark(7, 0, "iv"),)


def test_page_xml_is_read_once_and_in_its_order():
    def says(text, index=0):
        return f'<TextEquiv index="{index}"><Unicode>{text}</Unicode></TextEquiv>'

    document = ocr_xml.read(
        etree.fromstring(f"""<PcGts xmlns="http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"><Page>
        <ReadingOrder><OrderedGroup><RegionRefIndexed index="10" regionRef="a"/><!-- note -->
          <OrderedGroupIndexed index="2"><RegionRefIndexed index="0" regionRef="b"/></OrderedGroupIndexed>
        </OrderedGroup></ReadingOrder>
        <TextRegion id="c" type="page-number">{says("42")}</TextRegion>
        <TextRegion id="a"><TextLine><Word>{says("only")}</Word><Word>{says("words")}</Word></TextLine></TextRegion>
        <TextRegion id="b"><TextLine><Word>{says("lan¬")}</Word>{says("Ian", 2)}{says("lan¬", 1)}</TextLine>
          <TextLine>{says("tern")}</TextLine>{says("lantern")}</TextRegion></Page></PcGts>""")
    )
    assert document.pages == ((1, "lantern\n\nonly words\n\n42"),)
    assert document.marks == (Mark(1, 0, "42"),)


@pytest.fixture
def transcribed(tmp_path):
    def transcribed(scan, beside):
        (tmp_path / "scan").write_bytes(scan)
        for ending, text in beside.items():
            (tmp_path / f"scan{ending}").write_text(text, encoding="utf-8")
        candidates = [(ending, tmp_path / f"scan{ending}") for ending in beside]
        return transcriptions.of_scan(
            tmp_path / "scan", ".pdf" if scan.startswith(b"%PDF") else ".png", candidates, Decoder()
        )

    return transcribed


def scanned(pages, layer="", **entries):
    return drawn_pdf(*[PICTURE + layer] * pages, picture=Image.new("L", (4, 3)), **entries)


def test_a_transcription_takes_the_pages_and_metadata_of_its_scan(transcribed):
    scan = scanned(
        3, printed(NOTICE, size=7, hidden=True), info="/Title(Annals)", catalog="/PageLabels<</Nums[0<</S/R>>]>>"
    )
    document = transcribed(scan, {".xml": "<TEI/>", ".txt": "a bell-\r\ntower\f\fthree\f"})
    assert document.pages == ((1, "a belltower"), (2, ""), (3, "three"))
    assert document.metadata == {"title": "Annals", TRANSCRIPTION: ".txt"}
    assert [mark.label for mark in document.marks] == ["I", "II", "III"]


def test_the_first_of_two_transcriptions_is_used_with_its_own_page_labels(transcribed):
    document = transcribed(scanned(2), {".alto.xml": ALTO.format(""), ".txt": "worse"})
    assert document.pages[1] == (2, "more")
    assert document.marks == (Mark(1, 0, "iv"),)


def test_the_transcription_of_an_image_is_its_one_page(transcribed):
    assert transcribed(saved(photograph()), {".txt": "words"}).pages == ((1, "words"),)


def test_pages_that_do_not_match_the_scan_are_not_numbered(transcribed):
    document = transcribed(scanned(3, catalog="/PageLabels<</Nums[0<</S/R>>]>>"), {".txt": "one\ftwo"})
    assert document.pages == ((None, "one\n\ntwo"),)
    assert document.marks == ()


def test_what_is_no_transcription_of_a_scan(transcribed):
    assert transcribed(drawn_pdf(printed(LINES)), {".txt": "words"}) is None
    assert transcribed(scanned(1, printed(NOTICE, size=7)), {".txt": "words"}) is None
    assert transcribed(scanned(1), {".xml": "<mets", ".txt": " \f\n"}) is None


@pytest.mark.parametrize(("ending", "text"), [(".page.xml", "words"), (".xml", "<alto><Lay"), (".alto.xml", "<alto/>")])
def test_a_damaged_transcription_is_named(transcribed, ending, text):
    with pytest.raises(Unreadable, match=f"^damaged: .*the {ending} file"):
        transcribed(scanned(1), {ending: text, ".txt": "words"})


XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><r:RDF xmlns:r="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<r:Description xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:p="http://ns.adobe.com/photoshop/1.0/" p:DateCreated="1966-11-04">
<dc:title><r:Alt><r:li>Città</r:li></r:Alt></dc:title><dc:description><r:Alt><r:li>The flood</r:li></r:Alt></dc:description>
<dc:subject><r:Bag><r:li>mud</r:li><r:li>books</r:li></r:Bag></dc:subject><dc:creator><r:Seq><r:li>Ada Re</r:li></r:Seq></dc:creator>
</r:Description></r:RDF></x:xmpmeta>""".encode()


def with_iptc(image):
    fields = [(5, "Città"), (120, "The flood"), (25, "mud"), (25, "books"), (80, "Ada Re"), (55, "19661104")]
    records = b"".join(struct.pack(">BBBH", 28, 2, n, len(text.encode())) + text.encode() for n, text in fields)
    block = b"Photoshop 3.0\08BIM\4\4\0\0" + struct.pack(">I", len(records)) + records
    return saved(image, "JPEG", extra=b"\xff\xed" + struct.pack(">H", len(block) + 2) + block)


def with_exif(image):
    tags = exif(
        XPTitle="Città\0".encode("utf-16-le"),
        ImageDescription="OLYMPUS DIGITAL CAMERA   ",
        UserComment=b"UNICODE\0" + "The flood".encode("utf-16-be"),
        XPKeywords="mud;books\0".encode("utf-16-le"),
        Artist="Ada Re",
        DateTimeOriginal="1966:11:04 09:00:00",
    )
    return saved(image, "JPEG", exif=tags, xmp=b"<damaged")


def with_png_text(image):
    chunks = PngImagePlugin.PngInfo()
    fields = {"Title": "Città", "Description": "The flood", "Keywords": "mud, books", "Author": "Ada Re"}
    for key, value in (fields | {"Creation Time": "1966-11-04", "Comment": "Created with GIMP"}).items():
        chunks.add_text(key, value)
    return saved(image, pnginfo=chunks)


def with_xmp(image):
    return saved(image, "JPEG", xmp=XMP, exif=exif(ImageDescription="The flood"))


def with_tiff_xmp(image):
    return saved(image, "TIFF", tiffinfo={700: XMP})


@pytest.mark.parametrize("captioned", [with_xmp, with_tiff_xmp, with_iptc, with_exif, with_png_text])
def test_a_photograph_is_found_by_its_caption_without_tesseract(read, captioned):
    document = read(captioned(photograph()), **NO_TESSERACT)
    assert document.pages == ((1, "Città\n\nThe flood\n\nmud, books"),)
    assert document.metadata == {"title": "Città", "author": "Ada Re", "date": "1966-11-04", "year": 1966}


@pytest.mark.parametrize("description", ["SONY DSC", "IMG_0042", r"DCIM\100GOPRO", "Acme X100", "   "])
def test_what_a_camera_writes_is_no_caption(read, description):
    data = saved(photograph(), "JPEG", exif=exif(ImageDescription=description, Make="Acme", Model="X100"))
    with pytest.raises(Unreadable, match=r"^empty"):
        read(data, **NO_TESSERACT)


def test_a_caption_comes_with_print_but_not_with_noise(read, passes):
    assert flat(read(with_xmp(photograph()))) == "Città The flood mud, books"
    assert flat(read(with_xmp(picture()))) == f"Città The flood mud, books {WORDS}"
