"""Writes small PDFs, object by object."""

import hashlib
import struct
import zlib
from dataclasses import dataclass

A4 = (595.276, 841.89)
LETTER = (612, 792)

# The standard security handler of ISO 32000, revision 2, pads every password with these bytes.
PADDING = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")
FILE_ID = b"0123456789abcdef"
NOTHING_ALLOWED = -64


@dataclass
class Page:
    """Lengths are in points, from the lower left corner."""

    text: str = ""  # in Windows-1252, from the top left
    size: tuple = A4
    entries: str = ""  # more of the page's dictionary, such as "/Rotate 90"
    drawing: str = ""  # more of its content
    scan: tuple = ()  # (the entries of an image's dictionary, its data): it fills the page


def text_string(text):
    return f"<feff{text.encode('utf-16-be').hex()}>"


def standing_for(text):
    """Content: a glyph whose text is any string at all."""
    return f"/Span <</ActualText {text_string(text)}>> BDC BT /F 12 Tf 20 20 Td (x) Tj ET EMC"


def rgb_scan(width, height, pixels):
    return f"/Width {width} /Height {height} /Filter /FlateDecode", zlib.compress(pixels)


def rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    out, j = bytearray(), 0
    for n, byte in enumerate(data, 1):
        i = n % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        out.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(out)


def lock(user_password):
    """The file's key, and the entries of the trailer."""
    user, owner = ((word.encode() + PADDING)[:32] for word in (user_password, "the owner's"))
    o = rc4(hashlib.md5(owner).digest()[:5], user)
    key = hashlib.md5(user + o + struct.pack("<i", NOTHING_ALLOWED) + FILE_ID).digest()[:5]
    handler = (
        f"/Filter /Standard /V 1 /R 2 /P {NOTHING_ALLOWED} /O <{o.hex()}> /U <{rc4(key, PADDING).hex()}>"
    )
    return key, f"/Encrypt <<{handler}>> /ID [<{FILE_ID.hex()}> <{FILE_ID.hex()}>]"


def make_pdf(pages, user_password=None, title="", count=None):
    """With a user's password of "", the file has only an owner's. `count` is the pages that it claims."""
    key, trailer = (None, "") if user_password is None else lock(user_password)
    font = "/Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding"
    objects = [b"<</Type /Catalog /Pages 2 0 R>>", b"", f"<</Title {text_string(title)}>>".encode()]

    def add(entries, data=None):
        number = len(objects) + 1
        if data is None:
            objects.append(f"<<{entries}>>".encode())
        else:
            if key:
                data = rc4(hashlib.md5(key + number.to_bytes(5, "little")).digest()[:10], data)
            objects.append(b"<<%s /Length %d>>\nstream\n%s\nendstream" % (entries.encode(), len(data), data))
        return f"{number} 0 R"

    def add_page(page):
        width, height = page.size
        lines = " ".join(f"<{line.encode('cp1252').hex()}> '" for line in page.text.splitlines())
        content = f"BT /F 12 Tf 14 TL 10 {height - 10:f} Td {lines} ET {page.drawing}"
        resources = f"/Font <</F <<{font}>>>>"
        if page.scan:
            entries, data = page.scan
            image = add(f"/Subtype /Image /ColorSpace /DeviceRGB /BitsPerComponent 8 {entries}", data)
            resources += f" /XObject <</I {image}>>"
            content = f"q {width:f} 0 0 {height:f} 0 0 cm /I Do Q {content}"
        return add(
            f"/Type /Page /Parent 2 0 R /MediaBox [0 0 {width:f} {height:f}] /Resources <<{resources}>> "
            f"/Contents {add('', content.encode())} {page.entries}"
        )

    kids = " ".join(add_page(page) for page in pages)
    objects[1] = f"<</Type /Pages /Count {count or len(pages)} /Kids [{kids}]>>".encode()
    out, table = bytearray(b"%PDF-1.5\n%\xe2\xe3\xcf\xd3\n"), "0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(out):010} 00000 n \n"
        out += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    size = len(objects) + 1
    trailer = f"trailer\n<</Size {size} /Root 1 0 R /Info 3 0 R {trailer}>>\nstartxref\n{len(out)}\n%%EOF\n"
    return bytes(out) + f"xref\n0 {size}\n{table}{trailer}".encode()
