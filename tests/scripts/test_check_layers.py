import pytest

from check_layers import violations


def check(root, file, line):
    for name, text in {"src/backend/cpu/cpu.h": "", "src/model/llama/own.h": "", file: f"\n{line}\n"}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(violations(root))


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("src/text/a.c", '#include "base/error.h"'),
        ("src/text/a.c", "#include <net/if.h>"),
        ("src/text/a.c", '/* #include "engine/engine.h" */'),
        ("src/model/llama/a.c", '#include "backend/ops.h"'),
        ("src/model/llama/a.c", '#include "own.h"'),
        ("src/engine/a.c", '#include "backend/cpu/cpu.h"'),
        ("src/request/a.c", '#include "cairn.h"'),
        ("src/comm/a.c", "#include <mpi.h>"),
        ("src/cli/a.c", '#include "gateway/gateway.h"'),
        ("include/cairn.h", "#include <stddef.h>"),
    ],
)
def test_allowed(tmp_path, file, line):
    assert check(tmp_path, file, line) == []


@pytest.mark.parametrize(
    ("file", "line", "words"),
    [
        ("src/base/a.h", '#include "text/chat.h"', "base/ may not include text/chat.h"),
        ("src/model/a.c", '#include "backend/cpu/cpu.h"', "model/ may not include backend/cpu/cpu.h"),
        ("src/model/a.c", "  #  include <backend/cpu/cpu.h>", "may not include backend/cpu/cpu.h"),
        ("src/model/a.c", '#include "../backend/cpu/cpu.h"', "may not include backend/cpu/cpu.h"),
        ("src/protocol/a.c", '#include "engine/engine.h"', "may not include engine/engine.h"),
        ("src/engine/a.c", "#include <cairn.h>", "engine/ may not include cairn.h"),
        ("src/server/a.c", '#include "cli/command.h"', "may not include cli/command.h"),
        ("src/cli/a.c", "#include <mpi.h>", "only comm/ may include mpi.h"),
        ("include/cairn.h", '#include "base/error.h"', "include/ may not include base/error.h"),
    ],
)
def test_refused(tmp_path, file, line, words):
    [message] = check(tmp_path, file, line)
    assert message.startswith(f"{file}:2: ")
    assert words in message


def test_a_new_folder_must_join_the_table(tmp_path):
    [message] = check(tmp_path, "src/misc/a.c", "")
    assert message.startswith("src/misc/a.c: is in no layer")
