"""Checks a command without running it: its flags, its make targets and its files."""

import functools
import itertools
import re
import shlex

from support.program import ROOT

LAST_FLAG = "--no-more-flags"
SHELL_SIGNS = {"<", ">", ">>", "|", "&", "&&", "||", ";", "2>&1"}
SOURCE_PATH = re.compile(r"(bench|deploy|docs|examples|include|packaging|scripts|src|tests)/[\w./-]*")


def text_of(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))


def cairn_arguments(words):
    """What cairn is given, directly or through mpirun, the image or the Slurm script."""
    if words[0] in ("helm", "dnf", "apt", "apt-get") or words[:2] == ["docker", "build"]:
        return None
    end = next((i for i, word in enumerate(words) if word in SHELL_SIGNS), len(words))
    for i, word in enumerate(words[: end - 1]):
        if re.fullmatch(r"(.*/)?cairn(:[\w.-]+)?", word) and (i == 0 or re.fullmatch("[a-z]+", words[i + 1])):
            return words[i + 1 : end]
        if word.endswith("serve.sbatch"):
            return ["serve", *words[i + 1 : end]]
    return None


@functools.cache
def choices_of(cairn, command):
    listed = re.findall(r"^  (--[\w-]+) ([a-z\d-]+(?:\|[a-z\d-]+)+) ", cairn(command, "--help").stdout, re.M)
    return {flag: values.split("|") for flag, values in listed}


def check_cairn(cairn, arguments):
    """The parser stops at its first fault, which must be the flag that is added here. So nothing runs."""
    if {"--help", "--version"} & set(arguments):
        return
    arguments = arguments[: arguments.index("--")] if "--" in arguments else arguments
    said = cairn(*arguments, LAST_FLAG, status=2).stderr
    assert LAST_FLAG in said, said
    for flag, value in itertools.pairwise(arguments):
        assert value in choices_of(cairn, arguments[0]).get(flag, [value]), f"{flag} takes no {value}"


def check_script_flags(source, words):
    for flag in (word for word in words if word.startswith("--")):
        assert f'"{flag.partition("=")[0]}"' in source, f"no script has the flag {flag}"


def check_make(arguments):
    makefile = text_of("Makefile")
    for word in arguments:
        name, is_variable, value = word.partition("=")
        pattern = rf"\$\((value )?{name}\)|\$\${name}\b" if is_variable else rf"^{re.escape(word)}:"
        assert word.startswith("-") or re.search(pattern, makefile, re.M), f"the Makefile has no {name}"
        if name == "BENCH_FLAGS":
            check_script_flags(text_of("bench/*.py"), shlex.split(value))


def check_spelling(cairn, words):
    if arguments := cairn_arguments(words):
        check_cairn(cairn, arguments)
    if words[0] == "make":
        check_make(words[1:])
    if any(re.fullmatch(r"bench/\w+\.py", word) for word in words[:2]):
        check_script_flags(text_of("bench/*.py"), words)
    for word in words:
        assert not SOURCE_PATH.fullmatch(word) or (ROOT / word).exists(), f"there is no {word}"
        if option := re.match(r"-D(CAIRN_\w+)", word):
            assert re.search(rf"\({option[1]}\s", text_of("CMakeLists.txt", "cmake/*")), f"no option {word}"
