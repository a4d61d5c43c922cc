"""Whatever is missing or fails on Ascend is named, with the vendor's code and text, and nothing stays."""

import json
import re
import shutil
import struct

import pytest

from accuracy import TINY_K31, ids_flag
from support.ascend import standin_env, totals
from support.completions import complete, random_ids
from support.ranks import LAUNCHES, Job
from support.server import TIMEOUT, Server
from support.traffic import ENDLESS, SHORT, TEXT, error_of

ASCEND = ["--device", "ascend", "--max-context", 256]
EXACT = ["--precision", "exact"]
SMALL = ["--max-sequences", 2, "--cache-tokens", 512]
IDS = random_ids(20, "faults")
CODE = 507899


def failure_of(call, code=r"\d+"):
    return rf"{call} failed with code {code}: (?!CANN gives no reason)\S"


@pytest.fixture
def job():
    with Job() as job:
        yield job
        job.wait_until_gone()


@pytest.fixture
def score(cairn, job):
    def run(*flags, status=0, home=None, **settings):
        env = standin_env(**settings) | job.env | ({"ASCEND_TOOLKIT_HOME": home} if home else {})
        return cairn("score", TINY_K31, *ids_flag(IDS), "--json", *ASCEND, *flags, env=env, status=status)

    return run


@pytest.fixture
def refusal(score):
    """The one line of a run that must fail, without an answer from any other device."""

    def run(*flags, status=1, **options):
        done = score(*flags, status=status, **options)
        assert "prompt_logprobs" not in done.stdout
        (line,) = re.findall(r"^cairn: (?!warning)(.*)", done.stderr, re.MULTILINE)
        return line

    return run


@pytest.fixture
def toolkit(tmp_path):
    return shutil.copytree(standin_env()["ASCEND_TOOLKIT_HOME"], tmp_path / "toolkit")


def lose_symbol(toolkit, name):
    for library in (toolkit / "lib64").iterdir():
        library.write_bytes(library.read_bytes().replace(f"{name}\0".encode(), f"{name[:-1]}_\0".encode()))


def scores(done):
    return json.loads(done.stdout)["prompt_logprobs"]


def launched(folder):
    return {name for counts in totals(folder) for name, n in counts["phase_two"].items() if n}


def test_no_cann(cairn, refusal, tmp_path):
    message = refusal(home=tmp_path)
    assert f"needs CANN, but there is no libacl_rt.so in {tmp_path}/lib64" in message
    env = {"ASCEND_TOOLKIT_HOME": tmp_path}
    assert message in cairn("serve", TINY_K31, "--port", 0, *ASCEND, env=env, status=1).stderr


def test_a_library_that_does_not_load(refusal, toolkit):
    (toolkit / "lib64/libopapi_nn.so").write_bytes(struct.pack("100x"))
    assert re.search("dlopen cannot load CANN's libopapi_nn.so: .*ELF", refusal(home=toolkit))


@pytest.mark.parametrize("name", ["aclrtMemcpyAsync", "aclCreateTensor", "aclnnSoftmax"])
def test_a_missing_basic_symbol(refusal, toolkit, name):
    lose_symbol(toolkit, name)
    assert f"dlsym cannot find {name} in {toolkit}/lib64" in refusal(home=toolkit)


def test_only_several_ranks_need_hccl(score, refusal, toolkit):
    (toolkit / "lib64/libhccl.so").unlink()
    assert scores(score(*EXACT, home=toolkit))
    assert re.match("rank . on .*cannot load CANN's libhccl.so", refusal("--tp", 2, home=toolkit))


def test_no_device(refusal):
    assert re.search("there is no NPU to use.*aclrtGetDeviceCount", refusal(devices=0))


def test_fewer_devices_than_ranks(refusal):
    assert "this host has 3 ranks, and aclrtGetDeviceCount gives 2" in refusal("--tp", 3, devices=2)


def test_a_device_too_small_for_the_model(refusal):
    assert re.search("needs .* memory|memory.* needs", refusal(memory_mib=100))


def test_device_memory_that_runs_out_while_loading(refusal):
    message = refusal(*EXACT, "--memory", "4G", memory_mib=100)
    assert re.search(
        "device 0 has no room for .* more; lower --memory.*" + failure_of("aclrtMalloc"), message
    )


@pytest.mark.parametrize(
    "call",
    [
        "aclInit",
        "aclrtGetDeviceCount",
        "aclrtSetDevice",
        "aclrtGetMemInfo",
        "aclrtCreateContext",
        "aclrtCreateStream",
        "aclrtMallocHost",
        "aclrtMalloc",
        "aclrtMemcpyAsync",
        "aclrtSynchronizeStreamWithTimeout",
        "aclnnSoftmaxGetWorkspaceSize",
        "aclnnSoftmax",
    ],
)
def test_a_failing_call_is_named_and_leaves_nothing_behind(refusal, tmp_path, call):
    message = refusal(*EXACT, fail=f"{call}:code={CODE}", counts=tmp_path)
    assert re.search(failure_of(call, CODE), message)
    assert not [counts["leaks"] for counts in totals(tmp_path) if any(counts["leaks"].values())]


def test_a_descriptor_that_cannot_be_made(refusal):
    assert re.search(failure_of("aclCreateTensor", "-1"), refusal(*EXACT, fail="aclCreateTensor:from=50"))


@pytest.mark.parametrize(
    "rule",
    [
        "aclrtCreateContext",
        "HcclCommInitRootInfo",
        "aclrtMalloc:from=2",
        "HcclAllReduce",
        "aclnnSoftmax:fault",
    ],
)
def test_the_one_rank_that_fails_is_the_one_that_is_named(refusal, rule):
    """The others wait for it, in an exchange of the host's or in a collective."""
    call = "aclrtSynchronizeStreamWithTimeout" if "fault" in rule else rule.partition(":")[0]
    message = refusal(*EXACT, "--tp", 3, fail=f"{rule}:device=1:code={CODE}")
    assert re.match("rank 1 on .*" + failure_of(call, CODE), message)


def test_a_rank_that_fails_while_the_fused_operators_are_checked(refusal):
    message = refusal("--tp", 2, "--ep", 2, fail=f"aclnnSoftmax:device=1:code={CODE}")
    assert re.match("rank 1 on .*" + failure_of("aclnnSoftmax", CODE), message)


@pytest.mark.parametrize(
    ("layout", "launch", "rule", "call"),
    [
        ("", "self", "aclnnSoftmax", "aclnnSoftmax"),
        ("", "self", "aclnnSoftmax:fault", "aclrtSynchronizeStreamWithTimeout"),
        *[("--tp 2", launch, "HcclAllReduce:device=1", "rank 1 on .*HcclAllReduce") for launch in LAUNCHES],
        ("--pp 2", "self", "HcclRecv:fault", "rank 1 on .*aclrtSynchronizeStreamWithTimeout"),
    ],
)
def test_a_failure_while_serving_is_told_to_all_and_ends_the_server(
    cairn, job, tmp_path, layout, launch, rule, call
):
    trigger = tmp_path / "now"
    env = standin_env(fail=f"{rule}:if={trigger}:code={CODE}") | job.env
    flags = ["--device", "ascend", "--cache-tokens", 50_000, *EXACT, *layout.split()]
    with Server(cairn, TINY_K31, *flags, env=env, wrapper=job.wrapper(launch, 2)) as s:
        events = s.stream(TEXT, ENDLESS | {"stream": True})
        next(events)
        trigger.touch()
        cause = error_of(json.loads(list(events)[-1][1]))
        assert re.search(failure_of(call, CODE), cause)
        s.status = s.process.wait(TIMEOUT)
        assert s.status == 1 or (s.status != 0 and launch == "mpirun")
        assert f"cairn: {cause}" in s.log()


@pytest.mark.parametrize(("layout", "rule"), [("", "aclnnSoftmax"), ("--tp 2", "HcclAllReduce:device=1")])
def test_work_that_never_ends_is_given_up(cairn, job, tmp_path, layout, rule):
    """After ten times --rank-timeout. Until then a rank that waits for its device is not taken for stuck."""
    trigger = tmp_path / "now"
    env = standin_env(fail=f"{rule}:hang:if={trigger}") | job.env
    flags = [*ASCEND, *EXACT, *SMALL, *layout.split(), "--rank-timeout", 1]
    with Server(cairn, TINY_K31, *flags, env=env) as s:
        s.status = 1
        s.post(TEXT, SHORT)
        trigger.touch()
        cause = error_of(s.post(TEXT, SHORT, 503))
        assert re.search(failure_of("aclrtSynchronizeStreamWithTimeout"), cause)
        assert s.process.wait(TIMEOUT) == 1


GATING = "aclnnMoeGatingTopK"


def only(*names):
    """Checking every fused operator at each start would take most of these tests' time."""
    every = "add-norm situ quantized kda-chunk kda-step prolog indexer attention gating grouped"
    return ["--no-fuse", ",".join(name for name in every.split() if name not in names)]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"skew": GATING}, "differs from its composed form"),
        ({"fail": f"{GATING}GetWorkspaceSize"}, failure_of(f"{GATING}GetWorkspaceSize")),
        ({"fail": f"{GATING}:fault"}, failure_of("aclrtSynchronizeStreamWithTimeout")),
    ],
    ids=["wrong", "refusing", "faulting"],
)
def test_a_bad_fused_operator_is_dropped_with_a_warning(score, settings, reason):
    done = score(*only("gating"), **settings)
    assert re.search(f"warning: device 0 will do without {GATING}: .*{reason}.*--no-fuse gating", done.stderr)
    assert scores(done) == scores(score(*only()))


def test_what_one_rank_drops_all_drop(score, tmp_path):
    done = score(*only("gating"), "--tp", 2, fail=f"{GATING}:device=1", counts=tmp_path)
    assert f"device 1 will do without {GATING}" in done.stderr
    assert scores(done) == scores(score(*only(), "--tp", 2))


def test_ranks_get_over_a_dispatch_that_only_one_of_them_fails(cairn, job):
    """The other waits for it inside the operator, until that times out."""
    env = standin_env(fail="aclnnMoeDistributeDispatchV2:device=1") | job.env | {"HCCL_EXEC_TIMEOUT": 5}
    with Server(cairn, TINY_K31, *ASCEND, *only("grouped"), "--tp", 2, "--ep", 2, env=env) as s:
        assert s.log().count("will do without aclnnMoeDistributeDispatchV2") == 2
        s.post(TEXT, SHORT)


def test_a_missing_fused_symbol_is_done_without(score, toolkit, tmp_path_factory):
    whole, lacking = (tmp_path_factory.mktemp("counts") for _ in range(2))
    score(*only("gating", "add-norm"), counts=whole)
    lose_symbol(toolkit, GATING)
    done = score(*only("gating", "add-norm"), home=toolkit, counts=lacking)
    assert launched(whole) - launched(lacking) == {GATING}
    assert scores(done) == scores(score(*only("add-norm")))


def test_an_older_cann_is_not_asked_for_newer_operators(score, tmp_path):
    done = score(*only("situ", "kda-step", "gating"), cann="8.5.0", counts=tmp_path)
    assert "warning" not in done.stderr
    assert launched(tmp_path) & {GATING, "aclnnSituGlu", "aclnnRecurrentKda"} == {GATING}
    assert [counts["refusals"] for counts in totals(tmp_path)] == [0]
    assert scores(done) == scores(score(*only("gating")))


def test_a_wrong_name_for_no_fuse_lists_the_right_ones(refusal):
    assert re.search('--no-fuse names "gatin", .*gating, ', refusal("--no-fuse", "situ,gatin", status=2))


@pytest.mark.parametrize("flags", ["--no-fuse all", "--experts int4"])
def test_the_cpu_refuses_ascends_flags(refusal, flags):
    message = refusal("--device", "cpu", *flags.split(), status=2)
    assert f"{flags.split()[0]} is only for --device ascend" in message


def test_int4_experts_report_their_error_for_all_ranks(score):
    def error(*flags):
        stderr = score(*only("grouped"), *flags).stderr
        return [float(x) for x in re.findall(r"requantised, with an RMS error of ([\d.]+)%", stderr)]

    (alone,) = error("--experts", "int4")
    assert 1 < alone < 25
    assert error("--experts", "int4", "--tp", 2, "--ep", 2) == [alone]
    assert error() == []


@pytest.mark.parametrize(("n_processes", "flags"), [(1, []), (3, ["--tp", 2, "--ep", 2])])
def test_a_clean_exit_leaks_nothing(cairn, job, tmp_path, n_processes, flags):
    env = standin_env(counts=tmp_path) | job.env
    with Server(cairn, TINY_K31, *ASCEND, *SMALL, *flags, env=env) as s:
        complete(s, random_ids(70, "leaks"), 3)
    job.wait_until_gone()
    ends = [(counts["finalised"], any(counts["leaks"].values())) for counts in totals(tmp_path)]
    assert ends == [(True, False)] * n_processes
