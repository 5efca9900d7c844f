"""What can be told about a picture from its pixels alone."""

from typing import Any

_MOST_SKEW = 15  # degrees


def grey(image: Any) -> Any:
    """Return the picture in 256 greys, with white behind whatever is transparent."""
    from PIL import Image

    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these at 255
        image = image.convert("F")
        scale = 255 / (image.getextrema()[1] or 1)
        return image.point(lambda value: value * scale).convert("L")
    if image.mode == "LAB":
        return image.getchannel("L")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L")


def is_blank(image: Any) -> bool:
    """Tell whether a greyscale image is almost one shade throughout."""
    darkest, lightest = image.getextrema()
    return lightest - darkest < 8


def is_paper(image: Any) -> bool:
    """Tell whether most of a grey picture is of one light shade, as a page is and a photograph seldom is."""
    counts = image.histogram()
    return max(sum(counts[shade : shade + 48]) for shade in range(120, 256)) > 0.65 * sum(counts)


def skew(image: Any) -> int:
    """Return the turn, in degrees anticlockwise, that makes a page's lines level, or upright if it lies on its side."""
    from PIL import Image, ImageChops, ImageFilter

    small = image.reduce(max(1, max(image.size) // 500))
    ink = ImageChops.subtract(small.filter(ImageFilter.BoxBlur(8)), small).convert("F")

    def sharpness(angle: int) -> float:
        """Measure how sharply the rows or columns of ink differ from their neighbours after this turn."""
        turned = ink.rotate(angle, Image.Resampling.BILINEAR)
        profiles = (turned.resize(size, Image.Resampling.BOX) for size in ((1, ink.height), (ink.width, 1)))
        sums = (memoryview(profile.tobytes()).cast("f").tolist() for profile in profiles)
        return max(sum((a - b) ** 2 for a, b in zip(each, each[2:], strict=False)) for each in sums)

    return max(sorted(range(-_MOST_SKEW, _MOST_SKEW + 1), key=abs), key=sharpness)
