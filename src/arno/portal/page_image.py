"""`python -m arno.portal.page_image FILE SUFFIX PAGE` writes one page of a scan or a PDF as JPEG."""

import sys

from PIL import Image, ImageOps

LONGEST_SIDE = 1600


def main(file: str, suffix: str, page: str) -> None:
    if suffix == ".pdf":
        import pypdfium2

        (pdf := pypdfium2.PdfDocument(file)).init_forms()
        sheet = pdf[int(page) - 1]
        image = sheet.render(scale=LONGEST_SIDE / max(sheet.get_size())).to_pil()
    else:
        Image.MAX_IMAGE_PIXELS = 300_000_000
        image = Image.open(file, formats=["PNG", "JPEG", "TIFF"])
        image.seek(int(page) - 1)
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):
            image = image.convert("I").point(lambda value: value / 256)
        image = image.convert("RGBA")
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    image.convert("RGB").save(sys.stdout.buffer, "JPEG", quality=82)


if __name__ == "__main__":
    main(*sys.argv[1:])
