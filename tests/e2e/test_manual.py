"""The commands that README.md and docs/ show work. manual/pages.yaml says how each is tested."""

import re

import pytest
import yaml

from manual.blocks import Command, fenced, shell_blocks
from manual.spelling import check_spelling
from manual.terminal import Terminal
from support.program import ROOT
from support.tools import tool

RULES = yaml.safe_load((ROOT / "tests/e2e/manual/pages.yaml").read_text())
PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]


def commands_in(page):
    return [command for block in shell_blocks((ROOT / page).read_text()) for command in block]


def is_run(command):
    if any(re.match(pattern, " ".join(command.words)) for pattern in RULES["not_run"]):
        return False
    assert command.words[0] in RULES["programs"], f"tests/e2e/manual/pages.yaml must list `{command.text}`"
    return True


def has_commands_to_run(page):
    try:
        return any(map(is_run, commands_in(page)))
    except AssertionError:
        return True  # and its test says what is wrong


def test_every_command_is_run_or_listed_and_is_spelled_right(cairn):
    faults = []
    for page in PAGES:
        for command in commands_in(page):
            try:
                is_run(command)
                check_spelling(cairn, command.words)
            except AssertionError as fault:
                faults.append(f"{page}: {command.text}\n    {fault}")
    assert not faults, "\n".join(faults)
    assert set(RULES["pages"]) <= set(filter(has_commands_to_run, PAGES))


@pytest.mark.parametrize("page", list(filter(has_commands_to_run, PAGES)))
def test_its_commands_run(page, request, cairn, build_dir, tmp_path):
    rules, commands = RULES["pages"].get(page, {}), list(filter(is_run, commands_in(page)))
    if any(command.words[0] == "helm" for command in commands):
        tool("helm")

    def with_stand_ins(text):
        for old, new in [*rules.get("stand_ins", {}).items(), *RULES["stand_ins"].items()]:
            text = re.sub(rf"(?<!\w){re.escape(old)}", new, text)
        return text

    if name := rules.get("saved"):
        block = next(text for language, text in fenced((ROOT / page).read_text()) if language == "json")
        (tmp_path / name).write_text(with_stand_ins(block))
    commands = [*map(Command, rules.get("before", [])), *commands, *map(Command, rules.get("after", []))]
    with Terminal(tmp_path, build_dir, request.getfixturevalue(rules.get("model", "tiny_k31"))) as terminal:
        for command in commands:
            printed = terminal.enter(with_stand_ins(command.text))
            assert command.output in (None, printed), command.text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("mpirun -n 2 cairn serve MODEL --tensors 2", "--tensors"),
        ("docker run cairn:1 serve /models/k31 --quantize q5", "takes no q5"),
        ("sbatch deploy/slurm/serve.sbatch MODEL --devise ascend", "--devise"),
        ("sudo make install PREFX=opt", "has no PREFX"),
        ("make bench BENCH_FLAGS='--row x'", "--row"),
        ("install deploy/systemd/absent.env /etc", "there is no"),
        ("scripts/build build all -DCAIRN_TEST=ON", "no option"),
        ("rm -r my-model", "must list"),
    ],
)
def test_a_faulty_command_is_noticed(cairn, line, words):
    [[command]] = shell_blocks(f"Text.\n\n```sh\n{line}  # a comment\n```\n")
    with pytest.raises(AssertionError, match=words):
        _ = is_run(command), check_spelling(cairn, command.words)
