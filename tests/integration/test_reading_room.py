"""A library's reader finds, reads and cites a paginated novel and a scan, at a desk and on a phone."""

import csv
import io
import re
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image, ImageDraw, ImageFont

from support import browser, portals
from support.indexing import index as index
from support.indexing import sentence
from support.lab import until

pytestmark = pytest.mark.slow
SCREENS = {"desk": {"width": 1200, "height": 800}, "phone": {"width": 360, "height": 640}}
PAGES = {number: " ".join(f"{sentence(10 * number + n)[:-1]} lume." for n in range(2)) for number in range(1, 31)}
PAGES[20] += " Una rosa nel giardino e"
PAGES[21] = f"poi la rosa bianca sul cancello. {PAGES[21]}"
WRAPPED = """Quel ramo del lago di Como, che volge a mezzogiorno, tra due catene non
interrotte di monti, tutto a seni e a golfi, a seconda dello sporgere e del
rientrare di quelli."""


def write_novel(lab, pages=PAGES):
    text = " ".join(f'<pb n="{number}"/>{words}' for number, words in pages.items())
    statement = "<titleStmt><title>Una donna</title><author>Aleramo, Sibilla</author></titleStmt>"
    header = f"<teiHeader><fileDesc>{statement}</fileDesc></teiHeader>"
    lab.write(
        "docs/novel.xml",
        f'<TEI xmlns="http://www.tei-c.org/ns/1.0">{header}<text><body><p>{text}</p></body></text></TEI>',
    )


def write_scan(lab):
    images = [Image.new("L", (1000, 1400), 255) for _ in range(2)]
    for image, line in zip(
        images, ("The harbour was quiet that night.", "A sundial stood in the cloister."), strict=True
    ):
        ImageDraw.Draw(image).text((80, 120), "\n".join([line] * 12), font=ImageFont.load_default(44), spacing=40)
    images[0].save(lab.folder / "docs/scan.pdf", save_all=True, append_images=images[1:], resolution=200)


@pytest.fixture
def portal(lab, index):
    """Index the novel, the scan and sixty letters by as many authors, and return the portal's address and its link."""
    write_novel(lab)
    write_scan(lab)
    lab.write("docs/wrapped.txt", WRAPPED)
    lab.write("docs/critic.txt", "Sibilla Aleramo, e ancora Sibilla Aleramo.")
    letters = [f"l{n},una lettera,Lettera {n},Mittente Numero{n:02},{1900 + n % 3 if n > 4 else ''}" for n in range(60)]
    lab.write("docs/letters.csv", "\n".join(["id,text,title,author,year", *letters]))
    many_columns = ",".join(f"a{n}" for n in range(120))
    lab.write("docs/wide.csv", f"text,year,{many_columns}\nlarga,1700,{many_columns}")
    rows = ["novel.xml,,1850-1855", "scan.pdf,The cloister,ca. 1850", "wrapped.txt,Il lago,1840"]
    lab.write("sheet.csv", "\n".join(["file,title,year", *rows]))
    index("--metadata", "sheet.csv", "--language", "it", "--keep", 0)
    return portals.start(lab)


def visit(page, address, status=200):
    """Open a page, and check that it fits the screen's width."""
    assert page.goto(address).status == status
    assert page.evaluate("() => document.body.scrollWidth <= innerWidth")


def follow(page, name):
    with page.expect_navigation():
        page.get_by_role("link", name=name).first.click()
    assert page.evaluate("() => document.body.scrollWidth <= innerWidth")


def submit(page, label, text):
    if not page.get_by_label(label).is_visible():  # A phone folds the filters away.
        page.get_by_text("Narrow the search").click()
    page.get_by_label(label).fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def finds_a_work(page, search):
    visit(page, f"{search}?q=Sibilla+Aleramo")
    assert texts(page, ".hits h2")[:2] == ["Una donna", "critic.txt"]
    assert texts(page, ".hits li > .muted")[0] == "Aleramo, Sibilla · 1850-1855"
    assert texts(page, ".matched")[0] == "Matched by title or author"
    assert set(texts(page, ".only-near .matched")) == {"Matched by meaning"}
    for more in ("", "&mode=keyword", "&mode=vector", "&page=2", "&passages=true"):
        visit(page, f"{search}?q=lettera+di+Moby+Dick{more}")
        assert "Nothing here has all of your words" in page.get_by_role("status").inner_text()
    assert texts(page, ".missing")[0] == "Without: Moby, Dick"


def narrows_by_years_and_names(page, search):
    visit(page, f"{search}?year_from=1853&year_to=1860")
    assert texts(page, ".hits h2") == ["Una donna"]
    assert texts(page, ".undated") == ["The range of years leaves out what has no year: 6 documents."]
    visit(page, f"{search}?where=year%3D1850")
    assert "ca. 1850" in " ".join(texts(page, ".hits li > .muted"))
    submit(page, "From the year", "1900")
    assert texts(page, ".hits h2") == []

    visit(page, search)
    assert "These are the 50 commonest of 61." in page.content()
    submit(page, "Name of an author", "numero59 mitt")
    assert texts(page, ".hits h2") == ["Lettera 59"]


def cites_the_right_page(page, search):
    visit(page, f"{search}?q=la+rosa+bianca&year_from=1800")
    assert "(1850-1855), p. 21." in texts(page, ".citation")[0]
    follow(page, "Una donna")
    assert "p. 21." in texts(page, ".citation")[0]
    assert texts(page, "#passage .page-break")[-1] == "page 21"
    tags = {
        name: page.locator(f'meta[name="citation_{name}"]').get_attribute("content") for name in ("title", "author")
    }
    assert tags == {"title": "Una donna", "author": "Aleramo, Sibilla"}
    visit(page, texts(page, ".link")[0])
    assert "p. 21." in texts(page, ".citation")[0]
    assert texts(page, "mark") == ["la rosa bianca"]
    visit(page, f'{search}?q="giardino e poi la rosa"')
    assert "pp. 20\u201321." in texts(page, ".citation")[0]


def reads_and_goes_back(page, search):
    visit(page, f"{search}?q=cancello&mode=keyword&year_from=1800")
    follow(page, "Una donna")
    follow(page, "Read from the start")
    seen = texts(page, ".page-break")
    whole = texts(page, ".text")
    while page.locator("[rel=next]").count():
        follow(page, "Next")
        seen += texts(page, ".page-break")
        whole += texts(page, ".text")
    assert list(dict.fromkeys(seen)) == [f"page {number}" for number in PAGES]
    assert re.sub(r"page \d+", "", " ".join(whole)).split() == " ".join(PAGES.values()).split()

    submit(page, "Page number", "p. 20")
    assert texts(page, ".text") == [f"page 20{PAGES[20]}"]
    follow(page, "Next")
    assert texts(page, ".text") == [f"page 21{PAGES[21]}"]
    assert "p. 21." in texts(page, ".citation")[0]
    submit(page, "Page number", "99")
    assert "Its pages run from 1 to 30." in page.get_by_role("alert").inner_text()
    follow(page, "Back to the search")
    assert parse_qs(urlsplit(page.url).query) == {"q": ["cancello"], "mode": ["keyword"], "year_from": ["1800"]}

    visit(page, f"{search}?q=lume&document=novel.xml")
    follow(page, "Put in reading order")
    follow(page, "Next")
    numbers = [int(re.search(r"page (\d+)", line)[1]) for line in texts(page, ".hits li > .muted")]
    assert numbers == [number for number in range(6, 11) for _ in range(2)]

    visit(page, f"{search}/read?id=wrapped.txt")
    assert "catene non interrotte" in page.locator(".text").text_content()
    assert "del rientrare" in page.locator(".text").text_content()


def takes_the_list_away(page, search):
    visit(page, f"{search}?q=lettera&year_from=1902")
    files = {}
    for name in ("CSV", "BibTeX", "RIS"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        files[download.value.suggested_filename] = download.value.path().read_text("utf-8-sig")
    rows = list(csv.DictReader(io.StringIO(files["c.csv"])))
    assert sorted(row["id"] for row in rows) == sorted(f"l{n}" for n in range(5, 60, 3))
    assert len(set(re.findall(r"@misc{(.+),", files["c.bib"]))) == len(rows)
    assert files["c.ris"].count("PY  - 1902\n") == len(rows)


def sees_the_scan(page, search, is_phone):
    from playwright.sync_api import expect

    visit(page, f"{search}?q=sundial")
    follow(page, "The cloister")
    page.wait_for_function("() => document.querySelector('figure img')?.naturalWidth > 0")
    if is_phone:
        expect(page.get_by_role("link", name="See the page")).to_be_in_viewport()
        page.get_by_role("link", name="See the page").click()
    expect(page.locator("figure img")).to_be_in_viewport()
    assert "(ca. 1850), p. 2." in texts(page, ".citation")[0]
    follow(page, "Read by page")
    follow(page, "Previous")
    assert "harbour" in texts(page, ".text")[0]
    assert page.locator("figure img").get_attribute("src").endswith("page=1")


def is_refused_in_italian(page, search):
    refusals = {'q="aperta': "apre le virgolette", "year_from=x": "in cifre", "year_from=9&year_to=1": "finisce prima"}
    for query, words in refusals.items():
        visit(page, f"{search}?lang=it&{query}", 400)
        assert words in page.get_by_role("alert").inner_text()
    visit(page, f"{search}/read?id=assente", 404)
    assert "has no such" not in page.content()


def test_a_reader_finds_reads_and_cites(portal):
    base, link = portal
    search = f"{base}/collections/c"
    for name, screen in SCREENS.items():
        with browser.page(viewport=screen) as page:
            page.goto(link)
            finds_a_work(page, search)
            narrows_by_years_and_names(page, search)
            cites_the_right_page(page, search)
            reads_and_goes_back(page, search)
            takes_the_list_away(page, search)
            sees_the_scan(page, search, is_phone=name == "phone")
            is_refused_in_italian(page, search)


def test_a_reader_keeps_their_place_through_a_withdrawal_and_a_correction(lab, portal):
    base, link = portal
    search = f"{base}/collections/c"
    api = portals.client(base, link.partition("token=")[2])
    with browser.page(viewport=SCREENS["phone"]) as page:
        page.goto(link)
        visit(page, f"{search}?q=la+rosa+bianca")
        citation = texts(page, ".link")[0]
        ways_on = {}
        for address in (citation, f"{search}/read?id=novel.xml", f"{search}/read?id=novel.xml&page=20"):
            visit(page, address)
            follow(page, "Next")
            ways_on[page.url] = texts(page, ".text")
        visit(page, f"{search}/read?id=scan.pdf&page=2")
        image = page.locator("figure img").get_attribute("src")

        # Another document is withdrawn, which takes the version that was being read.
        lab.text("withdraw", "docs/critic.txt", "--yes")
        for address, text in ways_on.items():
            visit(page, address)
            assert "/c@2/" in page.url
            assert texts(page, ".text") == text
        assert api.get(image).headers["Content-Type"] == "image/jpeg"
        visit(page, citation)
        assert "p. 21. c@2." in texts(page, ".citation")[0]
        visit(page, f"{search}@1?q=cancello&document=novel.xml")
        assert texts(page, ".caution") == [
            "Your link named a version that is no longer kept. This is the same search in c@2."
        ]
        assert texts(page, "mark") == ["cancello"]

        # The novel is corrected, so that its passages are cut elsewhere.
        write_novel(lab, PAGES | {20: f"Ecco. {PAGES[20]}", 21: PAGES[21].replace("sul cancello", "sopra il cancello")})
        lab.arno("run", "index", "--name", "c")
        until(lambda: api.get("/api/collections/c/search?q=a").json()["release"] == "c@3", 10)
        visit(page, f"{search}@2?q=cancello")
        assert "You are searching c@2, which is not the newest version." in texts(page, ".caution")[0]
        follow(page, "Search c@3")
        assert "c@3." in texts(page, ".citation")[0]
        visit(page, citation)
        assert "The text has been corrected" in texts(page, ".caution")[0]
        assert texts(page, "mark") == ["la rosa bianca"]
        assert "p. 21. c@3." in texts(page, ".citation")[0]
