"""A file means the pixels that Pillow makes of it, or is refused with the reason."""

import io
import struct

import numpy as np
import pytest
from pictures import encoded, message, picture, png, png_chunk
from PIL import Image, ImageOps
from program import Program
from seeing_models import F32, QWEN3_5, ask
from serving import CHAT, serving, user

RGB = picture(83, 61)
RGBA = np.dstack([RGB, picture(83, 61, seed=5)[..., 0]])
WIDE = RGBA.astype(np.uint16) * 256 + RGBA[::-1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    cli = Program(tmp_path_factory.mktemp("home"))
    with serving(cli, QWEN3_5, *F32, "--prompt-cache", "off") as running:
        yield running


def saved(pixels, kind, mode=None, **options):
    inks = mode == "CMYK"  # a conversion would use no black
    image = Image.frombytes(mode, pixels.shape[1::-1], pixels) if inks else Image.fromarray(pixels)
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, kind, **options)
    return file.getvalue()


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x10F], tags[0x112] = "a camera", orientation
    return tags.tobytes()


def with_late_chunk(file, kind, data):
    return file[:-12] + png_chunk(kind, data) + file[-12:]


FILES = {
    "transparent": png(RGBA),
    "grey": saved(RGB, "PNG", "L"),
    "transparent grey": saved(RGBA, "PNG", "LA"),
    "one bit": saved(RGB, "PNG", "1"),
    "palette": saved(RGB, "PNG", "P"),
    "transparent palette": saved(RGB, "PNG", "P", transparency=bytes(range(200))),
    "one transparent colour": saved(RGB // 128, "PNG", transparency=(1, 0, 1)),
    "16 bits": png(WIDE[..., :3]),
    "transparent 16 bits": png(WIDE),
    "16 bits of grey": png(WIDE[..., :1] // 200),
    "transparent 16 bits of grey": png(WIDE[..., 2:]),
    "turned png": saved(RGB, "PNG", exif=exif(8)),
    "png turned at its end": with_late_chunk(png(RGB), b"eXIf", exif(6)[6:]),
    "jpeg": saved(RGB, "JPEG"),
    "jpeg before a video": saved(RGB, "JPEG") + bytes(range(256)),
    "progressive": saved(RGB, "JPEG", progressive=True, subsampling=0),
    "grey jpeg": saved(RGB, "JPEG", "L"),
    "cmyk": saved(RGBA, "JPEG", "CMYK"),
    **{f"orientation {n}": saved(RGB, "JPEG", exif=exif(n, "<>"[n % 2])) for n in range(2, 10)},
    "turned by xmp": saved(RGB, "JPEG", xmp=b'<x tiff:Orientation="6"/>'),
    "webp": saved(RGB, "WEBP"),
    "transparent webp": saved(RGBA, "WEBP"),
    "turned lossless webp": saved(RGBA, "WEBP", lossless=True, exif=exif(5)),
    "animated": saved(RGB, "WEBP", save_all=True, append_images=[Image.fromarray(~RGB)]),
}


def as_pillow_reads(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def seen(server, file):
    return ask(server, message(file), tokens=1)[1]


@pytest.mark.parametrize("name", FILES)
def test_a_file_has_the_pixels_that_pillow_gives(server, name):
    assert seen(server, FILES[name]) == seen(server, png(np.array(as_pillow_reads(FILES[name]))))


@pytest.mark.parametrize(
    ("size", "scaled"),
    [((1, 1), (256, 256)), ((750, 500), (384, 256)), ((256, 300), (256, 288))],
)
def test_scaling_gives_the_pixels_that_pillow_does(server, size, scaled):
    pixels = picture(*size)
    expected = Image.fromarray(pixels).resize(scaled, Image.Resampling.BICUBIC)
    assert seen(server, png(pixels)) == seen(server, png(np.array(expected)))


def halved(file):
    return file[: len(file) // 2]


def overwritten(file, junk):
    return halved(file) + junk + file[len(file) // 2 + len(junk) :]


def claiming(jpeg, width, height):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


REFUSED = {
    "cut png": (halved(png(RGB)), "PNG file that is cut short"),
    "cut jpeg": (halved(FILES["jpeg"]), "JPEG file that is cut short"),
    "cut progressive": (halved(FILES["progressive"]), "JPEG file that is cut short"),
    "cut webp": (halved(FILES["webp"]), "WebP file that is cut short"),
    "damaged png": (overwritten(png(RGB), b"junk"), "damaged PNG"),
    "damaged jpeg": (overwritten(FILES["jpeg"], b"\xff\xd9"), "damaged JPEG"),
    "vast png": (png(RGB, size=(20000, 20000)), "20000 x 20000 pixels, and the limit is 120"),
    "vast jpeg": (claiming(FILES["jpeg"], 65000, 65000), "the limit is 120 million"),
    "narrow": (png(picture(402, 2)), "200 times"),
    "gif": (saved(RGB, "GIF"), "a GIF file; convert it"),
    "text": (b"hello", "not a PNG, JPEG or WebP"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_the_reason(server, name):
    file, reason = REFUSED[name]
    refusal = server.refusal(400, CHAT, {"messages": [message(png(RGB), file)]})
    assert "image 2" in refusal and reason in refusal


def test_a_bad_file_in_a_past_message_becomes_a_note(server):
    later = [{"role": "assistant", "content": "no"}, user("why")]
    note = message("[image left out: it is a GIF file]")
    assert ask(server, message(saved(RGB, "GIF")), *later) == ask(server, note, *later)


def by_url(url):
    return user([{"type": "image_url", "image_url": {"url": url}}])


def test_base64_is_taken_as_clients_write_it(server):
    file = png(RGB) + b"\0" * (4 - len(png(RGB)) % 3)  # so that it has padding
    text = encoded(file)
    lines = "\r\n".join(text[i : i + 76] for i in range(0, len(text), 76))
    for_urls = text.replace("+", "-").replace("/", "_").rstrip("=")
    for url in f"data:image/jpeg;base64,{lines}", f"DATA:;base64,{for_urls}", text:
        assert ask(server, by_url(url), tokens=1)[1] == seen(server, file)
    assert "not base64" in server.refusal(400, CHAT, {"messages": [by_url("data:;base64,a*b!")]})


def test_no_address_and_no_path_is_opened(server, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(png(RGB))
    for url in f"{server.url}/health", str(path), path.as_uri():
        assert "does not open" in server.refusal(400, CHAT, {"messages": [by_url(url)]})


def test_a_file_past_the_limit_on_bytes_is_refused(cli, tmp_path):
    with open(tmp_path / "vast.png", "wb") as file:
        file.truncate(51 << 20)
    assert "limit" in cli.failure("run", QWEN3_5, "hi", "--image", tmp_path / "vast.png")
