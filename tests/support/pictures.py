"""Image files of every kind, good and bad, made on the spot."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

# `gradient()` as libjpeg writes it with arithmetic coding, and with 3:1 chroma. Pillow writes neither.
ARITHMETIC_JPEG = base64.b64decode(
    "/9j/2wBDAAUDBAQEAwUEBAQFBQUGBwwIBwcHBw8LCwkMEQ8SEhEPERETFhwXExQaFRERGCEYGh0dHx8fExciJCIeJBweHx7/yQAR"
    "CAAQABgDASIAAhEAAxEA/8wACgAQEAUBEBEF/9oADAMBAAIRAxEAPwD/AM9tRjUb2+ZAT+RwQ8BYwsStGKv3Fws4cKIaCRjuYCM6"
    "2Sch/wAZ7CcGUS5bzqHb3/pfOHe15pEPTLTN7t8VqBTzlP/Z"
)
ODDLY_SAMPLED_JPEG = base64.b64decode(
    "/9j/2wBDAAUDBAQEAwUEBAQFBQUGBwwIBwcHBw8LCwkMEQ8SEhEPERETFhwXExQaFRERGCEYGh0dHx8fExciJCIeJBweHx7/wAAR"
    "CAAQABgDATEAAhEAAxEA/8QAFQABAQAAAAAAAAAAAAAAAAAABQf/xAAZEAABBQAAAAAAAAAAAAAAAAAABAYjMaH/xAAVAQEBAAAA"
    "AAAAAAAAAAAAAAAGB//EABsRAAEFAQEAAAAAAAAAAAAAAAAFByIzUTRB/9oADAMBAAIRAxEAPwCOJGvUeDCRr1Hgwka9R4NX6V+i"
    "WidlV2ieelBSNeo8GEjXqPBdI16jwAP0r9EtJcyq7RPD/9k="
)


def gradient():
    y, x = np.mgrid[:16, :24]
    return np.dstack([x * 10, y * 15, 255 - x * 10]).astype(np.uint8)


def scene(height=48, width=64, seed=0):
    """Smooth colours with no symmetry, which lossy codecs keep well."""
    coarse = np.random.default_rng(seed).integers(0, 256, (3, 3, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def saved(image, format, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def tiff(numbers, **options):
    """As tifffile writes it, which can do all that Pillow cannot."""
    import tifffile

    stream = io.BytesIO()
    tifffile.imwrite(stream, numbers, **options)
    return stream.getvalue()


def ramp(low, high, dtype=np.uint16):
    return np.linspace(low, high, 400).reshape(20, 20).astype(dtype)


def deep_pngs():
    """Each kind of PNG with 16 bits, of which 12 are used."""
    values = np.random.default_rng(0).integers(0, 4096, (9, 7, 3), np.uint16)
    alpha = np.random.default_rng(1).integers(0, 65536, (9, 7, 1), np.uint16)
    grey = values[..., :1]
    return {
        "grey": plain_png(grey, 16, 0),
        "grey with a key": plain_png(grey, 16, 0, (b"tRNS", grey[0, 0].astype(">u2").tobytes())),
        "grey with alpha": plain_png(np.dstack([grey, alpha]), 16, 4),
        "colour": plain_png(values, 16, 2, interlaced=True),
        "colour with a key": plain_png(values, 16, 2, (b"tRNS", values[0, 0].astype(">u2").tobytes())),
        "colour with alpha": plain_png(np.dstack([values, alpha]), 16, 6),
    }


def opened(data, mode="RGB"):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode))


def over_white(rgba):
    colour, alpha = rgba[..., :3].astype(int), rgba[..., 3:].astype(int)
    return ((colour * alpha + 255 * (255 - alpha) + 127) // 255).astype(np.uint8)


def distance(first, second):
    """Absolute differences between two pictures of one shape."""
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def as_shot(upright, orientation):
    """The pixels that a camera stores beside this tag."""
    turns = Image.Transpose
    undo = {2: turns.FLIP_LEFT_RIGHT, 3: turns.ROTATE_180, 4: turns.FLIP_TOP_BOTTOM, 5: turns.TRANSPOSE}
    undo |= {6: turns.ROTATE_90, 7: turns.TRANSVERSE, 8: turns.ROTATE_270}
    return np.asarray(Image.fromarray(upright).transpose(undo[orientation]))


def png_chunks(data):
    chunks, start = [], len(PNG_SIGNATURE)
    while start < len(data):
        length = int.from_bytes(data[start : start + 4])
        chunks.append((data[start + 4 : start + 8], data[start + 8 : start + 8 + length]))
        start += length + 12
    return chunks


def png_of(chunks):
    """A file of these chunks, each with a right checksum."""
    framed = (
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4) for name, body in chunks
    )
    return PNG_SIGNATURE + b"".join(framed)


def png_header(height, width, depth=8, colour=2, interlaced=False):
    return b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)


def png_with(data, *extra):
    header, *rest = png_chunks(data)
    return png_of([header, *extra, *rest])


def plain_png(samples, depth, colour, *extra, interlaced=False):
    """Any depth and colour type, from height x width x samples."""
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    lines = b""
    for top, left, down, across in adam7 if interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::down, left::across]:
            bits = row.reshape(-1, 1).astype(int) >> np.arange(depth)[::-1] & 1
            lines += b"\0" + np.packbits(bits).tobytes() if row.size else b""
    header = png_header(*samples.shape[:2], depth, colour, interlaced)
    return png_of([header, *extra, (b"IDAT", zlib.compress(lines)), (b"IEND", b"")])


def jpeg_claiming(data, *, size=None, bits=8, frame_type=0xC0):
    """A baseline JPEG with other values in its frame header."""
    at = data.index(b"\xff\xc0")
    sides = struct.pack(">HH", *size) if size else data[at + 5 : at + 9]
    return data[:at] + bytes([0xFF, frame_type, *data[at + 2 : at + 4], bits]) + sides + data[at + 9 :]


def lossless_jpeg(grey):
    """Each sample is predicted from its neighbour, and the size of the difference has a four-bit code."""
    predicted = np.roll(grey, 1, axis=1).astype(int)
    predicted[:, 0] = [128, *grey[:-1, 0]]
    bits = ""
    for difference in (grey - predicted).ravel().tolist():
        size = abs(difference).bit_length()
        bits += f"{size:04b}" + (f"{(difference - (difference < 0)) % (1 << size):0{size}b}" if size else "")
    bits += "1" * (-len(bits) % 8)
    segments = {
        0xC3: struct.pack(">BHHB3B", 8, *grey.shape, 1, 1, 0x11, 0),
        0xC4: bytes([0, 0, 0, 0, 9, *[0] * 12, *range(9)]),
        0xDA: bytes([1, 1, 0, 1, 0, 0]),
    }
    header = b"".join(bytes([0xFF, name, 0, len(body) + 2]) + body for name, body in segments.items())
    scan = int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return b"\xff\xd8" + header + scan + b"\xff\xd9"


def damaged(data, random):
    """The file cut, or with a few bytes changed, added, removed, zeroed or repeated."""
    at = random.randrange(len(data) if random.random() < 0.6 else min(len(data), 200))
    length = random.choice([1, 1, 2, 7, 100])
    before, span, after = data[:at], data[at : at + length], data[at + length :]
    return random.choice(
        [
            before,
            data[:-length],
            before + data[-2:],
            before + bytes([data[at] ^ 1 << random.randrange(8)]) + data[at + 1 :],
            before + random.randbytes(len(span)) + after,
            before + bytes(len(span)) + after,
            before + random.randbytes(length) + span + after,
            before + bytes([0xFF, random.randrange(0xC0, 0x100)]) + span + after,
            before + span + span + after,
            before + after,
        ]
    )


def malformed_png(data, random):
    """Damage that no checksum shows: chunks changed, moved or invented, or rows changed before deflating."""
    chunks = png_chunks(data)
    at = random.randrange(len(chunks))
    name, body = chunks[at]
    names = (
        b"PLTE tRNS IDAT IEND IHDR gAMA iCCP zTXt iTXt sBIT bKGD hIST eXIf sPLT cICP ABCD abcd abCd".split()
    )
    match random.randrange(5):
        case 0:
            chunks[at] = name, damaged(body or b"x", random)
        case 1:
            chunks.insert(
                random.randrange(len(chunks)), chunks.pop(at) if random.random() < 0.5 else (name, body)
            )
        case 2:
            chunks.insert(at, (random.choice(names), random.randbytes(random.choice([0, 1, 2, 3, 4, 6, 30]))))
        case 3:
            cut = random.randrange(len(body) + 1)
            between = random.choice([[], [(b"tEXt", b"a\0b")], [(b"IDAT", b"")]])
            chunks[at : at + 1] = [(name, body[:cut]), *between, (name, body[cut:])]
        case _:
            chunks = [
                (n, zlib.compress(damaged(zlib.decompress(b), random)) if n == b"IDAT" else b)
                for n, b in chunks
            ]
    return png_of(chunks)
