"""Made-up pictures, and the conversations that tests/fixtures/images holds replies to."""

import base64
import struct
import zlib

import numpy as np

# Each part is a text, or a picture's width and height. The models take 64 to 96 tokens of 32 x 32.
CONVERSATIONS = {
    "enlarged": [(50, 37), "what is this"],
    "shrunk": [(701, 415), "what is this"],
    # Both sides of the first are halves of a token: 7.5 rounds up, and 10.5 down.
    "two": ["is this ", (240, 336), " the same as ", (900, 130), " or not"],
}


def picture(width, height, seed=0):
    """Waves with noise on them, [height, width, 3]."""
    y, x = np.mgrid[:height, :width][..., None]
    channel = np.arange(3)
    waves = abs((x * (3 + channel + seed) + y * (7 - 2 * channel)) % 400 - 200)
    noise = ((x * 73 + y * 151 + channel * 29 + seed) ** 2 // 7) % 56
    return (waves + noise).astype(np.uint8)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(pixels, size=None):
    """Of [height, width, channels] in 8 or 16 bits. `size` is one for the header to claim."""
    height, width, channels = pixels.shape
    colours = {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    header = struct.pack(">IIBBxxx", *(size or (width, height)), 8 * pixels.itemsize, colours)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in pixels)
    chunks = ((b"IHDR", header), (b"IDAT", zlib.compress(rows, 1)), (b"IEND", b""))
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


def encoded(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return "data:image/png;base64," + encoded(file)


def message(*parts):
    """A user's, in OpenAI's form. A part is a text, a file, or the size of a picture."""

    def part(value):
        if isinstance(value, str):
            return {"type": "text", "text": value}
        file = value if isinstance(value, bytes) else png(picture(*value))
        return {"type": "image_url", "image_url": {"url": data_url(file)}}

    return {"role": "user", "content": [part(value) for value in parts]}
