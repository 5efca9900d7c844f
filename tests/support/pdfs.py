"""These helpers make small documents for the tests of the readers."""

import zlib

RECORD = '{"_id": "7", "title": "Città", "text": "però sì"}'


def pdf(*pages):
    """Return the bytes of a PDF. Each page is a list of (x, y, words), which are drawn in that order."""
    objects = ["<</Type/Catalog/Pages 2 0 R>>", "", "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    for page in pages:
        drawn = "".join(f"BT/F 10 Tf {x} {y} Td({words})Tj ET\n" for x, y, words in page)
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}endstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 300]/Resources<</Font<</F 3 0 R>>>>/Contents {len(objects)} 0 R>>"
        )
    page_references = " ".join(f"{5 + 2 * number} 0 R" for number in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{page_references}]>>"
    body = "".join(f"{n} 0 obj\n{value}\nendobj\n" for n, value in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def drawn_pdf(*pages, picture=None, page_entries="", catalog="", info=""):
    """Return the bytes of a PDF. Each page is a stream of operators, which may use the font /F and the image /P.

    `picture` is the grey Pillow image for /P. `page_entries`, `catalog` and `info` are added to the dictionaries of
    each page, of the catalog and of the document's information.
    """
    objects = [f"<</Type/Catalog/Pages 2 0 R{catalog}>>", "", f"<<{info}>>", "null"]
    if picture:
        data = zlib.compress(picture.tobytes()).decode("latin-1")
        size = f"/Width {picture.width}/Height {picture.height}/Length {len(data)}"
        objects[3] = (
            f"<</Subtype/Image{size}/ColorSpace/DeviceGray/BitsPerComponent 8/Filter/FlateDecode>>stream\n{data}\nendstream"
        )
    resources = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>/XObject<</P 4 0 R>>>>"
    for page in pages:
        objects.append(f"<</Length {len(page)}>>stream\n{page}\nendstream")
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 300]{resources}/Contents {len(objects)} 0 R{page_entries}>>"
        )
    page_references = " ".join(f"{6 + 2 * number} 0 R" for number in range(len(pages)))
    objects[1] = f"<</Type/Pages/Count {len(pages)}/Kids[{page_references}]>>"
    body = "".join(f"{n} 0 obj\n{value}\nendobj\n" for n, value in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R/Info 3 0 R>>\n%%EOF".encode("latin-1")
