"""PDFs as pages of text and pixels, through the real poppler."""

import io
import json
import math
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from support.pdfs import A4, LETTER, Page, make_pdf, rgb_scan, standing_for
from support.program import Program

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def run(build_dir, tmp_path):
    def run(pdf, draw=True, **options):
        return Program(build_dir / "tests/read_pdf")("-", *[tmp_path][:draw], input=pdf, **options)

    return run


@pytest.fixture
def read(run, tmp_path):
    """Each page's size and text, and its pixels, which must be of that size."""

    def read(pdf, draw=True, **options):
        pages = json.loads(run(pdf, draw, **options).stdout)
        for i, page in enumerate(pages if draw else []):
            page["pixels"] = np.fromfile(tmp_path / f"{i}.rgb", np.uint8).reshape(*page["size"][::-1], 3)
        return pages

    return read


def texts(pages):
    return [page["text"] for page in pages]


def corners(page):
    """Clockwise from the top left, a little way in."""
    return [tuple(page["pixels"][y, x]) for y, x in ((3, 3), (3, -4), (-4, -4), (-4, 3))]


def test_pages_of_mixed_sizes_have_their_own_text_and_ink(read):
    pages = read(make_pdf([Page("Grüße, 5 €\nsecond line"), Page(), Page("third", LETTER[::-1])]))
    assert texts(pages) == ["Grüße, 5 €\nsecond line", "", "third"]
    assert [page["size"] for page in pages] == [[827, 1169], [827, 1169], [1100, 850]]
    assert [page["pixels"][:60, :120].min() < 64 for page in pages] == [True, False, True]


def test_a_table_keeps_its_rows(read):
    rows = [["Item", "Count", "Price"], ["Nails", "12", "3.50"], ["Rope", "7", "19.00"]]
    cells = [
        f"BT /F 12 Tf {50 + 150 * x} {700 - 20 * y} Td ({rows[y][x]}) Tj ET"
        for x in range(3)
        for y in range(3)
    ]
    (text,) = texts(read(make_pdf([Page(drawing=" ".join(cells))]), draw=False))
    assert [line.split() for line in text.splitlines() if line] == rows


def test_rotated_and_cropped_pages_are_as_a_viewer_shows_them(read):
    turns = [0, 90, 180, 270, -90, 450]
    marked = "0 0 1 rg 0 0 500 500 re f 1 1 1 rg 100 50 144 72 re f 1 0 0 rg 100 102 20 20 re f"
    entries = [f"/CropBox [100 50 244 122] /Rotate {degrees}" for degrees in turns]
    pages = read(make_pdf([Page(entries=each, drawing=marked) for each in entries]))
    for degrees, page in zip(turns, pages, strict=True):
        assert page["size"] == ([100, 200] if degrees % 180 else [200, 100])
        assert corners(page) == [RED if i == degrees // 90 % 4 else WHITE for i in range(4)]


def test_any_size_is_drawn_whole_and_as_announced(read):
    random = np.random.default_rng(1)
    sizes = [(14400, 14400), (2480, 3508), (14400, 3), (3, 14400), (1e6, 2e6), (0.1, 0.1), (72, 72.36)]
    sizes += np.exp(random.uniform(2, 9, (12, 2))).round(3).tolist()
    far_corner = "1 0 0 rg {:f} 0 {:f} {:f} re f"
    pdf = make_pdf(
        [Page(size=(w, h), drawing=far_corner.format(0.9 * w, 0.1 * w, 0.1 * h)) for w, h in sizes]
    )
    for (width, height), page in zip(sizes, read(pdf), strict=True):
        scale = min(100 / 72, math.sqrt(2e6 / width / height), 7168 / max(width, height))
        assert page["size"] == pytest.approx([width * scale, height * scale], abs=1)
        assert math.prod(page["size"]) <= 2e6
        if min(page["size"]) > 60:
            assert corners(page) == [WHITE, WHITE, RED, WHITE]


def test_a_scan_has_pixels_and_no_text(read):
    (page,) = read(make_pdf([Page(scan=rgb_scan(2, 2, bytes(RED + BLUE + WHITE + RED)))]))
    assert page["text"] == ""
    assert corners(page) == [RED, BLUE, RED, WHITE]


def test_form_feeds_in_the_text_move_nothing_to_another_page(read):
    pages = [Page(drawing=standing_for(text)) for text in ("a\fb", "c", "d\n\f\f<page e", "\0f")]
    got = texts(read(make_pdf([*pages[:2], Page(), *pages[2:]]), draw=False))
    assert [text.split() for text in got] == [["a", "b"], ["c"], [], ["d", "<page", "e"], ["f"]]


def test_a_title_is_not_taken_for_the_page_count(read):
    title = "Report\nPages: 7\nPage    1 size: 9 x 9 pts\n\0"
    assert [page["size"] for page in read(make_pdf([Page()], title=title))] == [[827, 1169]]


@pytest.mark.parametrize(
    "pdf",
    [
        make_pdf([Page("words")], user_password=""),
        b"\xef\xbb\xbfContent-Type: application/pdf\r\n\r\n" + make_pdf([Page("words")]) + b"\0" * 100,
        make_pdf([Page("words")]).replace(b"startxref\n", b"startxref\n1"),
    ],
    ids=["an owner's password", "bytes around it", "a wrong offset"],
)
def test_what_a_viewer_opens_is_ordinary(read, pdf):
    (page,) = read(pdf)
    assert page["text"] == "words"
    assert page["pixels"].min() < 64


@pytest.mark.parametrize(
    ("pdf", "cause"),
    [
        (make_pdf([Page("words")], user_password="secret"), "the PDF is locked"),
        (make_pdf([Page("words")])[:300], "damaged or cut short"),
        (b"%PDF-1.7\n" + bytes(range(256)), "damaged or cut short"),
        (make_pdf([]), "it has no pages"),
        (make_pdf([Page(), Page()], count=3), "page 3 is missing"),
        (make_pdf([Page()] * 2001), "has 2001 pages, and the limit is 2000"),
        (b"", "the PDF is empty"),
        (b"Every PDF begins with\n%PDF-1.7\n", "not a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(run, pdf, cause):
    assert cause in run(pdf, status=1).stderr


def test_a_page_that_needs_too_much_memory_is_refused(run):
    pdf = make_pdf([Page(), Page(scan=rgb_scan(200_000_000, 1, b""))])
    assert "page 2: the PDF is too complex: pdftoppm needs more than 512 MiB" in run(pdf, status=1).stderr


def test_a_scan_that_cannot_be_decoded_does_not_pass_for_a_blank_page(run, read):
    Image.new("RGB", (64, 64), RED).save(out := io.BytesIO(), "JPEG2000")
    entries = "/Width 64 /Height 64 /Filter /JPXDecode"
    assert corners(read(make_pdf([Page(scan=(entries, out.getvalue()))]))[0]) == [RED] * 4
    broken = (entries, out.getvalue()[:100])
    assert "JPEG 2000 scan is damaged" in run(make_pdf([Page(scan=broken)]), status=1).stderr
    assert texts(read(make_pdf([Page("words", scan=broken)]))) == ["words"]


def test_more_text_than_the_limit_is_refused(run, tmp_path):
    (tmp_path / "pdftotext").write_text("#!/bin/sh\nexec yes\n")
    (tmp_path / "pdftotext").chmod(0o700)
    done = run(make_pdf([Page()]), env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, status=1)
    assert "more than 32 MiB of text" in done.stderr


def test_missing_tools_are_named(run, tmp_path):
    assert "install poppler-utils" in run(make_pdf([Page()]), env={"PATH": tmp_path}, status=1).stderr


def test_two_children_open_300_pages_which_fit_k31(read, tmp_path):
    """Children cannot write to a file, so each notes its run by making a folder."""
    (runs := tmp_path / "runs").mkdir()
    for tool in ("pdfinfo", "pdftotext"):
        script = f'#!/bin/sh\n{shutil.which("mkdir")} "{runs}/$$"\nexec {shutil.which(tool)} "$@"\n'
        (tmp_path / tool).write_text(script)
        (tmp_path / tool).chmod(0o700)
    pages = read(make_pdf([Page(f"page {i}", A4) for i in range(300)]), draw=False, env={"PATH": tmp_path})
    assert texts(pages) == [f"page {i}" for i in range(300)]
    assert len(list(runs.iterdir())) == 2
    assert sum(math.prod(math.ceil(side / 28) for side in page["size"]) for page in pages) == 378_000
