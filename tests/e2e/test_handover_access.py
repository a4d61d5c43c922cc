"""Who may hand over to whom: flags, keys, TLS, the two servers' identities, and the checks on an order."""

import hashlib
import json
import shutil
import struct
from contextlib import ExitStack

import pytest

from support.attachments import CHAT as PARTS
from support.attachments import noise_png, png_claiming
from support.certificates import make_certificate
from support.completions import changed_copy, random_ids
from support.handover import (
    EXACT,
    NO_SECRET,
    ROUTE,
    Caller,
    Counters,
    Proxy,
    answer,
    decoder,
    order_of,
    prefiller,
    via,
    wait_until_free,
)
from support.metrics import assert_promtool_accepts
from support.server import Server
from support.text import says
from support.traffic import CHAT, error_of

IDS = random_ids(100, "access")
SECRET = "open sesame 4711"


@pytest.fixture(scope="module")
def prefill(cairn, tiny_k31):
    with prefiller(cairn, tiny_k31, "--max-context", 1000) as server:
        yield server
        wait_until_free(server)


@pytest.fixture(scope="module")
def want(prefill):
    return answer(prefill, IDS)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--role both", "--role"),
        ("--role decode", "needs --prefill"),
        ("--role decode --prefill ,", "needs --prefill"),
        ("--prefill http://localhost:1", "needs --role decode"),
        ("--role prefill --prefill http://localhost:1", "needs --role decode"),
        ("--role prefill --handover-tokens 5", "needs --role decode"),
        ("--handover-key a", "needs --role"),
        ("--handover-timeout 5", "needs --role"),
        ("--role prefill --handover-timeout 0", "--handover-timeout"),
        ("--role prefill --handover-key=", "is empty"),
        ("--role prefill --host 0.0.0.0", "--allow-no-key"),
        ("--role decode --prefill localhost:1", "takes URLs"),
        ("--role decode --prefill http://me:private@localhost:1", "without a user"),
        ("--role decode --prefill http://localhost:1,http://prefill.invalid", "--handover-key"),
    ],
)
def test_flags_that_do_not_go_together_are_named(cairn, tmp_path, flags, words):
    env = NO_SECRET | {"CAIRN_API_KEY": None}
    complaint = cairn("serve", tmp_path, "--port", 0, *flags.split(), env=env, status=2).stderr
    assert words in complaint
    assert "private" not in complaint


def test_only_the_same_key_passes_and_it_never_crosses_the_wire(cairn, tiny_k31, want):
    with (
        prefiller(cairn, tiny_k31, "--handover-key", SECRET, "--api-key", "clients") as prefill,
        Proxy(prefill) as proxy,
    ):
        for env, outcome in [
            ({"CAIRN_HANDOVER_KEY": SECRET}, "done"),
            ({"CAIRN_API_KEY": "clients"}, "refused"),
        ]:
            with decoder(cairn, tiny_k31, [proxy], env=env) as decode:
                counters = Counters(decode)
                assert [answer(decode, IDS) for _ in range(2)] == [want] * 2
                assert counters.outcomes() == {outcome: 2}
        assert decode.log().count("the handover key is wrong") == 1
        assert len(proxy.orders) == 2
        assert prefill.metrics()['cairn_handovers_total{outcome="refused"}'] > 0
        assert "decode server" in error_of(prefill.get(ROUTE, 401))  # a client's key is not enough
        seen = b"".join(proxy.recorded.values()) + (prefill.log() + decode.log()).encode()
        assert SECRET.encode() not in seen
        assert SECRET.encode().hex().encode() not in seen.lower()


def test_https_works_with_the_api_key_as_the_secret_and_past_any_proxy(cairn, tiny_k31, want, tmp_path):
    chain, key = make_certificate(tmp_path)
    with (
        prefiller(cairn, tiny_k31, "--tls-cert", chain, "--tls-key", key, "--api-key", "both") as prefill,
        Proxy(prefill) as unused,
    ):
        env = {"https_proxy": unused.url, "no_proxy": None, "NO_PROXY": None, "CAIRN_API_KEY": "both"}
        with decoder(cairn, tiny_k31, [prefill], env=env | {"SSL_CERT_FILE": chain}) as decode:
            counters, ids = Counters(decode), random_ids(3000, "tls")
            assert answer(decode, ids) == answer(prefill, ids)
            assert counters.outcomes() == {"done": 1}
        with decoder(cairn, tiny_k31, [prefill], env=env) as decode:
            assert answer(decode, IDS) == want
            decode.wait_for_log("cannot verify it")


def with_json(model, folder, name, change):
    shutil.copytree(model, folder, copy_function=shutil.copyfile)
    value = json.loads((folder / name).read_text())
    change(value)
    (folder / name).write_text(json.dumps(value))
    return folder


def test_a_peer_with_another_model_is_refused_and_the_difference_named(cairn, tiny_k31, want, tmp_path):
    weights = changed_copy(tiny_k31, tmp_path / "weights", "norm.weight", lambda x: x.fill(x.flat[0]))
    config = with_json(
        tiny_k31, tmp_path / "config", "config.json", lambda c: c["text_config"].update(rms_norm_eps=0.01)
    )
    servers = {
        "differ in the weights": prefiller(cairn, weights),
        "--text-only": prefiller(cairn, tiny_k31, "--text-only"),
        "differ in config.json": prefiller(cairn, config),
        r"differ in --precision \(fast there, exact here\)": prefiller(
            cairn, tiny_k31, "--precision", "fast"
        ),
        r"--quantize \(q8 there, none here\)": prefiller(cairn, tiny_k31, "--quantize", "q8"),
        "start it with --role prefill": Server(cairn, tiny_k31, *EXACT),
    }
    with ExitStack() as stack:
        peers = [stack.enter_context(server) for server in servers.values()]
        decode = stack.enter_context(decoder(cairn, tiny_k31, peers))
        for words, peer in servers.items():
            counters = Counters(decode)
            assert [answer(decode, IDS, peer) for _ in range(2)] == [want] * 2
            assert counters.outcomes() == {"refused": 2}
            decode.wait_for_log(f"{peer.url} is refused.*{words}")
            assert peer.metrics()["cairn_prompt_tokens_total"] == 0
        assert decode.log().count("is refused") == len(peers)


def test_another_version_or_identity_is_refused_by_the_prefill_server_too(prefill):
    assert "wire version (v1 there, v2 here)" in error_of(prefill.get("/handover/v2", 404))
    caller, order = Caller(prefill), order_of(IDS)
    identity, challenge = caller.greet()
    headers = caller.prove(
        "POST", identity[:8] + bytes(8) + identity[16:], challenge, hashlib.sha256(order).digest()
    )
    assert "the weights" in error_of(prefill.post(ROUTE, order, 409, headers))


def test_other_image_settings_refuse_only_prompts_with_pictures(cairn, tiny_k31, prefill, want, tmp_path):
    def change(settings):
        settings["media_proc_cfg"]["image_mean"] = [0.4] * 3

    model = with_json(tiny_k31, tmp_path / "model", "preprocessor_config.json", change)
    body = {"messages": [says("user", [PARTS.image(noise_png(200, 200))])], "max_tokens": 2, "logprobs": True}
    body |= {"temperature": 0, "reasoning_effort": "none"}
    with prefiller(cairn, model) as other, decoder(cairn, tiny_k31, [other]) as decode:
        counters = Counters(decode)
        assert decode.post(CHAT, body)["choices"] == prefill.post(CHAT, body)["choices"]
        assert counters.outcomes() == {"refused": 1}
        assert "image settings differ" in decode.log()
        assert answer(decode, IDS) == want
        assert counters.outcomes() == {"refused": 1, "done": 1}


@pytest.mark.parametrize(
    ("order", "words"),
    [
        (b"x", "shorter"),
        (order_of(IDS)[:-1], "shorter"),
        (order_of(IDS) + b"x", "longer"),
        (order_of([]), "empty"),
        (order_of([5]), "first position"),
        (order_of([5, 512]), "id 1"),
        (order_of([2**32 - 1, 5]), "id 0"),
        (order_of([5] * 1001), "context holds 1000"),
        (order_of(IDS, 32), "multiple of 64"),
        (order_of(IDS[:65], 64), "before the prompt's last token"),
        (order_of(IDS, ends=[101]), "message end 0"),
        (order_of(IDS, ends=[50, 40]), "ascend"),
        (order_of(IDS, salt=bytes(1025)), "salt"),
        (order_of(IDS, pictures=[b""] * 9), "shorter"),
        (order_of(IDS, pictures=[bytes(72)]), "no file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_order_is_named(prefill, order, words):
    status, message = Caller(prefill).refusal(order)
    assert status == 400
    assert words in message


def test_no_picture_is_taken_on_trust(cairn, tiny_k31, prefill):
    file = noise_png(56, 56)
    with Proxy(prefill) as proxy, decoder(cairn, tiny_k31, [proxy]) as decode:
        decode.post(CHAT, {"messages": [says("user", [PARTS.image(file)])], "max_tokens": 1})
    names = "length kind page view position n_tokens rows columns zero key"
    record = dict(
        zip(
            names.split(),
            struct.unpack("<Q8I32s", proxy.orders[0][-72 - len(file) : -len(file)]),
            strict=True,
        )
    )

    def picture(file=file, **changes):
        return (
            struct.pack("<Q8I32s", *(record | {"length": len(file), "position": 0} | changes).values()) + file
        )

    caller = Caller(prefill)
    assert (
        list(caller.frames(order_of(IDS, pictures=[picture(), picture(b"", kind=0, position=4)])))[-1].value
        == 64
    )
    counters = Counters(prefill)
    for pictures, status, words in [
        ([picture(noise_png(56, 56))], 422, "differ"),  # under the first one's key
        ([picture(key=bytes(32))], 422, "differ"),
        ([picture(n_tokens=5)], 422, "differ"),
        ([picture(rows=2, columns=8)], 422, "differ"),
        ([picture(view=1)], 422, "differ"),
        ([picture(page=1)], 400, "no such page"),
        ([picture(position=97)], 400, "passes the prompt's end"),
        ([picture(position=2**32 - 1)], 400, "passes the prompt's end"),
        ([picture(), picture(position=3)], 400, "overlaps"),
        ([picture(length=2**64 - 1)], 400, "shorter"),
        ([picture(kind=2)], 400, "not a PDF"),
        ([picture(png_claiming(0, 0))], 400, "picture 0"),
    ]:
        got = caller.refusal(order_of(IDS, pictures=pictures))
        assert (got[0], words in got[1]) == (status, True), got
    assert counters["prompt_tokens"] == 0


def test_a_picture_beyond_the_prefill_servers_limits_stays_here(cairn, tiny_k31):
    body = {"messages": [says("user", [PARTS.image(noise_png(700, 700))])], "max_tokens": 1}
    with (
        prefiller(cairn, tiny_k31, "--image-memory", "1M") as cramped,
        prefiller(cairn, tiny_k31, "--max-body", "1M") as narrow,
        decoder(cairn, tiny_k31, [cramped, narrow]) as decode,
    ):
        counters = Counters(decode)
        for peer, words in [(cramped, "--image-memory"), (narrow, "--max-body")]:
            decode.post(CHAT, body | {"cache_salt": words}, headers=via(peer))
            assert words in decode.log()
            answer(decode, IDS, peer)
        assert counters.outcomes() == {"failed": 2, "done": 2}
        assert_promtool_accepts(decode)
        assert_promtool_accepts(narrow)
