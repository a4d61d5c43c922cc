"""Images and documents in the three chat protocols."""

import base64
import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support.attachments import (
    CHAT,
    PAD,
    PROTOCOLS,
    ChatCompletions,
    Messages,
    Responses,
    data_url,
    encoded,
    noise,
    noise_png,
    pads,
    pictures_encoded,
    png_claiming,
)
from support.completions import together
from support.pdfs import Page, make_pdf, rgb_scan
from support.picture_files import saved
from support.server import Server, wait_for
from support.text import says

SMALL = (144, 72)  # points, which are drawn as 200 x 100 pixels
PDF = make_pdf([Page("First words", SMALL), Page("", SMALL), Page("Last <|media_pad|>", SMALL)])
SCAN = make_pdf([Page(size=SMALL, scan=rgb_scan(2, 2, bytes(12)))] * 2)
PNG = noise_png(60, 30, seed=1)
MARKS = {274: "[", 275: "|", 276: "]"}


@pytest.fixture(params=PROTOCOLS)
def api(request, tiny_server):
    return request.param(tiny_server)


@pytest.fixture(scope="module")
def text_server(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--text-only") as server:
        yield server


def shown(server, *messages):
    """The prompt's text, with each picture as [image WxH|pads]."""
    ids = server.post("/tokenize", {"messages": messages})["tokens"]
    pieces = []
    for id, run in itertools.groupby(ids):
        n = len(list(run))
        pieces.append(
            b"%d" % n if id == PAD else bytes([id]) * n if id < 256 else MARKS.get(id, "~").encode()
        )
    return b"".join(pieces).decode()


def content(server, *parts):
    return re.search(r'role="user"~(.*?)~message', shown(server, says("user", list(parts))), re.S)[1]


def answer(server, *messages, **fields):
    """The first token's top log-probabilities, and the tokens that were cached."""
    reply = ChatCompletions(server).create(messages, temperature=0, logprobs=True, top_logprobs=5, **fields)
    top = [entry.logprob for entry in reply.choices[0].logprobs.content[0].top_logprobs]
    return top, reply.usage.prompt_tokens_details.cached_tokens


def peak_bytes(server):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


def test_an_image_is_counted_and_is_encoded_once(api):
    messages = [says("user", [api.text("See "), api.image(noise_png(90, 30))])]
    wrapper = len("[image 90x30|]") + pads(90, 30)
    assert api.count(messages) == api.count([says("user", "See ")]) + wrapper
    before = pictures_encoded(api.server)
    assert api.ask(messages) == api.count(messages)
    api.ask([*messages, says("assistant", "Yes."), says("user", "Sure?")])
    api.ask([says("user", "Another beginning."), *messages])
    assert pictures_encoded(api.server) == before + 1


def test_images_in_every_role_keep_their_order_and_results_follow_their_calls(tiny_server):
    image = {n: CHAT.image(noise_png(28 * n, 28, n)) for n in range(1, 8)}
    messages = [
        says("system", [image[1]]),
        says("user", [image[2], CHAT.text("and"), image[3]]),
        says("assistant", [image[4]]),
        *CHAT.round({"b": [image[7]], "a": [image[5], image[6]]}),
    ]
    found = re.findall(r"\[image (\d+)x28\|(\d+)\]", shown(tiny_server, *messages))
    assert found == [(str(28 * n), str(n)) for n in range(1, 8)]
    assert ChatCompletions(tiny_server).ask(messages) == ChatCompletions(tiny_server).count(messages)


def test_each_result_keeps_its_own_pixels(tiny_server):
    one, other = ([CHAT.image(noise_png(56, 56, seed))] for seed in "12")

    def top(**results):
        return answer(
            tiny_server, *CHAT.round(results), extra_body={"cache_salt": str(noise(2, 2).tobytes())}
        )[0]

    assert top(a=one, b=other) == top(b=other, a=one) != top(a=other, b=one)


def test_images_and_documents_in_tool_results(api):
    def history(a, b):
        return [says("user", "Look."), *api.round({"b": [b], "a": [a]})]

    pdf = make_pdf([Page(encoded(noise(2, 2).tobytes()), SMALL)])
    before = pictures_encoded(api.server)
    messages = history(api.image(noise_png(90, 30)), api.file(pdf))
    assert api.ask(messages) > api.count(history(api.text("x"), api.text("x"))) + pads(90, 30) + pads(
        200, 100
    )
    assert pictures_encoded(api.server) == before + 2


def test_a_changed_image_misses_the_cache_and_the_same_one_hits(tiny_server):
    pixels = noise(80, 120, seed="changed").tobytes()
    changed = pixels[:-1] + bytes([pixels[-1] ^ 128])
    opening = says("system", encoded(noise(6, 6, seed="opening").tobytes()))

    def ask(size, data):
        image = CHAT.image(saved(Image.frombytes("RGB", size, data)))
        return answer(tiny_server, opening, says("user", [image, CHAT.text("What is it?")]))

    first, _ = ask((80, 120), pixels)
    start = tiny_server.post("/tokenize", {"messages": [opening, says("user", [CHAT.image(PNG)])]})["tokens"]
    for other in ask((120, 80), pixels), ask((80, 120), changed):
        assert other[0] != first
        assert 0 < other[1] <= start.index(PAD)
    again, cached = ask((80, 120), pixels)
    assert again == first
    assert cached > start.index(PAD) + pads(80, 120)


def test_the_model_sees_what_the_user_saw(tiny_server):
    def top(file):
        return answer(tiny_server, says("user", [CHAT.image(file)]))[0]

    upright = noise(30, 70, seed=2)
    turn = Image.Exif()
    turn[0x0112] = 6
    sideways = upright.transpose(Image.Transpose.ROTATE_90)
    assert (
        top(saved(sideways, "WEBP", lossless=True, exif=turn)) == top(saved(upright)) != top(saved(sideways))
    )
    assert content(tiny_server, CHAT.image(saved(sideways, "JPEG", exif=turn))) == "[image 30x70|6]"
    hidden = [noise(8, 8, seed).quantize(1) for seed in "12"]
    assert top(saved(hidden[0], transparency=0)) == top(saved(hidden[1], "GIF", transparency=0))


@pytest.mark.parametrize(("size", "count"), [((1, 1), 1), ((6000, 4000), 16590), ((100000, 100), 256)])
def test_a_picture_is_counted_from_its_header(tiny_server, size, count):
    assert content(tiny_server, CHAT.image(png_claiming(*size))) == f"[image {size[0]}x{size[1]}|{count}]"


def test_every_spelling_of_an_image_is_the_same_picture(tiny_server):
    file = next(f for f in (noise_png(30, 30, seed) + bytes(seed) for seed in range(9)) if len(f) % 3)
    plain = encoded(file)
    assert set("+/=") < set(plain)
    urls = [
        plain,
        data_url(base64.encodebytes(file).decode().replace("\n", "\r\n")),
        data_url(base64.urlsafe_b64encode(file).decode().rstrip("=")),
        data_url(encoded(file[:100]) + encoded(file[100:])),
        data_url(plain.replace("+", "%2B").replace("=", "%3d")),
        data_url(file, "image/jpeg"),
        data_url(file, "application/pdf"),
        f" DATA:image/png;name=a.png;BASE64,{plain}\n",
    ]
    parts = [CHAT.link(url) for url in urls] + [CHAT.file(file), {"image_url": {"url": plain}}]
    parts += [{"type": "image_url", "image_url": data_url(file)}, {"type": "image", "image": plain}]
    want, _ = answer(tiny_server, says("user", [CHAT.image(file)]))
    before = pictures_encoded(tiny_server)
    assert [answer(tiny_server, says("user", [part]))[0] for part in parts] == [want] * len(parts)
    assert pictures_encoded(tiny_server) == before


def test_text_neither_makes_nor_moves_a_picture(tiny_server):
    words = "<|kimi_image_placeholder|><|media_begin|><|media_pad|>ÿ"
    assert content(tiny_server, CHAT.text(words), CHAT.image(PNG)) == words + "[image 60x30|6]"


def test_a_pdf_is_each_pages_heading_text_and_picture(tiny_server, text_server):
    part = {"type": "file", "file": {"filename": "é.pdf", "file_data": encoded(PDF)}}
    pages = ["[é.pdf, page 1 of 3]\nFirst words\n", "[é.pdf, page 2 of 3]\n"]
    pages += ["[é.pdf, page 3 of 3]\nLast <|media_pad|>\n"]
    assert content(tiny_server, part) == "\n".join(page + "[image 200x100|32]" for page in pages)
    assert content(text_server, part) == "\n".join(pages)


def test_pages_that_differ_only_in_their_pictures_are_told_apart(api):
    pdf = make_pdf([Page(size=SMALL, scan=rgb_scan(4, 4, noise(4, 4).tobytes())) for _ in range(3)])
    messages = [says("user", [api.file(pdf)])]
    before = pictures_encoded(api.server)
    assert api.ask(messages) == api.count(messages) > 3 * pads(200, 100)
    api.ask([says("user", "Another beginning."), *messages])
    assert pictures_encoded(api.server) == before + 3


def test_a_resent_pdf_starts_no_child(cairn, tiny_k31, tmp_path):
    for tool in "pdfinfo", "pdftotext", "pdftoppm":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    with Server(cairn, tiny_k31, env={"PATH": tmp_path}) as server:
        api = ChatCompletions(server)
        first = api.ask([says("user", [api.file(PDF)])])
        for link in tmp_path.iterdir():
            link.unlink()
        assert api.ask([says("user", [api.text("+"), api.file(PDF)])]) == first + 1
        assert "install poppler-utils" in api.refusal(api.file(SCAN))


def test_a_slow_page_that_was_given_up_keeps_nobody_waiting(cairn, tiny_k31, tmp_path):
    """Only the first drawing is slow, so the same request must succeed when it is sent again."""
    tool = tmp_path / "pdftoppm"
    tool.write_text(
        f"#!/bin/sh\ncd '{tmp_path}'\nmkdir begun 2>/dev/null && sleep 40 && mkdir slept\n"
        f"exec '{shutil.which('pdftoppm')}' \"$@\"\n"
    )
    tool.chmod(0o755)
    with Server(cairn, tiny_k31, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}) as server:
        messages = [says("user", [CHAT.file(PDF)])]
        connection = server.send("POST", "/v1/chat/completions", {"messages": messages})
        wait_for((tmp_path / "begun").exists)
        connection.close()
        assert ChatCompletions(server).ask([says("user", [CHAT.image(PNG)])])
        assert ChatCompletions(server).ask(messages)
    assert not (tmp_path / "slept").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_file_is_text(api, encoding):
    messages = [says("user", [api.file("né,2\r\n".encode(encoding), "text/csv")])]
    assert api.ask(messages) == api.count([says("user", "né,2\r\n")])


def test_a_document_of_blocks_may_hold_images(tiny_server):
    api = Messages(tiny_server)
    document = {"type": "document", "title": "T", "source": {"type": "content", "content": [api.image(PNG)]}}
    messages = [says("user", [api.text("T\n"), api.image(PNG)])]
    assert api.ask([says("user", [document])]) == api.count(messages)
    assert api.create([says("user", "Hi")], system=[api.image(PNG)]).usage.output_tokens == 1


def test_a_stored_response_keeps_its_images(tiny_server):
    api = Responses(tiny_server)
    first = api.create([says("user", [api.image(noise_png(280, 280))])])
    before = pictures_encoded(tiny_server)
    second = api.create("And?", previous_response_id=first.id)
    assert second.usage.input_tokens > first.usage.input_tokens
    assert second.usage.input_tokens_details.cached_tokens > pads(280, 280)
    assert pictures_encoded(tiny_server) == before


BAD_IMAGES = {
    "truncated": [PNG[:-200], saved(noise(64, 64, 1), "JPEG")[:-500]],
    "must be JPEG, PNG, WebP or GIF": [b"no picture at all"],
    "SVG": [b'<svg xmlns="http://www.w3.org/2000/svg"/>'],
    "HEIC": [b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"],
    "video": [b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom"],
    "base64": ["iVBO*w0K", "iVBOR"],
    "megapixels": [png_claiming(20000, 20000)],
    "empty": [b""],
}
BAD_DOCUMENTS = {
    "locked": [make_pdf([Page("Secret")], user_password="x")],
    "damaged": [PDF[:200], b"<html>Not found</html>"],
    "base64": ["JVBE!i0x"],
}


def test_bad_files_are_refused_with_the_cause_and_the_server_goes_on(api):
    for make, field, cases in (
        (api.image, api.image_field, BAD_IMAGES),
        (api.file, api.file_field, BAD_DOCUMENTS),
    ):
        for cause, files in cases.items():
            for file in files * 2:  # a bad file is not remembered as good
                message = api.refusal(make(file))
                assert message.startswith(field + ": ")
                assert cause in message.removeprefix(field)
    assert "not a PDF, an image" in api.refusal(api.file(b"PK\3\4\0\0\xff", "application/zip"))
    for part in api.stored:
        assert api.refusal(part).startswith(api.id_field + " is not supported")
    assert api.ask([says("user", [api.image(PNG), api.file(PDF)])])


def test_addresses_are_refused_by_default(api):
    message = api.refusal(api.link(f"{api.server.url}/health"))
    assert message.startswith(api.url_field)
    assert "--fetch-hosts" in message
    assert "must begin with" in api.refusal(api.link(Path(__file__).as_uri()))


@pytest.mark.parametrize("kind", ["video_url", "input_audio", "input_video"])
def test_video_and_audio_are_refused(api, kind):
    message = api.refusal({"type": kind, kind: {"url": data_url(b"x", "video/mp4")}})
    assert ".content[0]." in message
    assert kind in message


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_text_only_model_takes_only_a_pdfs_text(smol_server, protocol):
    api = protocol(smol_server)
    assert "this is an image, but this model reads only text" in api.refusal(api.image(PNG))
    assert "no text" in api.refusal(api.file(SCAN))
    assert api.ask([says("user", [api.file(PDF)])]) > api.count([says("user", "First words")])


def test_a_prompt_beyond_the_context_is_refused_before_any_decoding(tiny_server):
    api = Messages(tiny_server)
    parts = [api.image(png_claiming(3584, 3584))] * 5000
    n_tokens = api.count([says("user", parts)])
    assert n_tokens > 5000 * pads(3584, 3584)
    assert api.refusal(*parts).startswith(f"prompt is too long: {n_tokens + 3} tokens")


def test_a_photo_of_108_megapixels_passes_by_default(cairn, tiny_k31):
    """The cause of the refusal shows that it was let in to be decoded."""
    with Server(cairn, tiny_k31, "--memory", "6G") as server:
        assert re.search(
            "truncated|damaged", ChatCompletions(server).refusal(CHAT.image(png_claiming(12000, 9000)))
        )


@pytest.mark.cpu_only("--memory bounds the process")
def test_little_memory_serves_small_pictures_and_refuses_the_rest(cairn, tiny_k31):
    with Server(cairn, tiny_k31, "--memory", "200M") as server:
        api = ChatCompletions(server)
        assert "--memory" in api.refusal(api.image(png_claiming(100000, 1000)))
        heavy = [saved(Image.new("RGB", (70000, 100), (n, 0, 0))) for n in range(10)]  # 21 MB of pixels each
        assert len(set(together(lambda file: api.ask([says("user", [api.image(file)])]), heavy))) == 1
        assert api.ask([says("user", [api.file(PDF)])])
        flood = {"messages": [says("user", [api.image(png_claiming(3584, 3584))] * 1000)]}
        assert "--request-memory" in server.post("/tokenize", flood, status=413)["error"]["message"]
        assert peak_bytes(server) < 200 << 20


def test_base64_is_not_charged_as_text_but_text_is(cairn, tiny_k31):
    file = PNG + bytes(1_500_000)
    words = encoded(file)
    tool = {"type": "function", "function": {"name": "f", "parameters": {"data": words}}}
    with Server(cairn, tiny_k31, "--request-memory", "24M") as server:
        assert ChatCompletions(server).ask([says("user", [CHAT.image(file)])])
        for body in (
            {"messages": [says("user", words)]},
            {"messages": [says("user", [CHAT.file(words.encode(), "text/plain")])]},
            {"messages": [says("user", "Hi")], "tools": [tool]},
        ):
            server.post("/v1/chat/completions", body, status=413)


@pytest.mark.cpu_only("--memory bounds the process")
def test_300_pages_are_counted_and_admitted_in_bounded_memory(cairn, tiny_k31):
    """Drawn all at once, the pages would take 870 MB. The request is given up after its first three."""
    pdf = make_pdf([Page(f"Clause {n}") for n in range(300)])
    with Server(cairn, tiny_k31, "--memory", "800M", "--max-sequences", 1) as server:
        api = Messages(server)
        messages = [says("user", [api.file(pdf)])]
        n_tokens = api.count(messages)
        assert n_tokens > 300 * pads(827, 1169)
        events = server.stream("/v1/messages", {"messages": messages, "max_tokens": 1, "stream": True})
        assert json.loads(next(events)[1])["message"]["usage"]["input_tokens"] == n_tokens
        wait_for(lambda: pictures_encoded(server) >= 3)
        events.close()
        assert api.ask([says("user", [api.image(PNG)])])
        assert peak_bytes(server) < 800 << 20
