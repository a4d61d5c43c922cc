"""Compiles our declarations of CANN against Huawei's headers, which its torch-npu wheel carries.

The wheel is downloaded once, and only its headers are kept, in build/. Nothing in it is run.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OURS = ROOT / "src/backend/ascend/cann"

# One wheel serves every machine, since the headers are all that is used.
WHEEL = "torch-npu==2.14.0"
WHEEL_TAGS = ["--python-version", "3.11", "--platform", "manylinux_2_28_x86_64"]
WHEEL_SHA256 = "7736f7d82cf9f16c7dfc4537f7e7c638153da760273a193455e70857f912189e"
INCLUDE = "torch_npu/include"

# The wheel has no aclnn header. torch-npu finds the descriptor calls with dlsym, and this has their types.
ADAPTER = "third_party/op-plugin/op_plugin/utils/op_api_common_base.h"
KEPT = tuple(f"{INCLUDE}/{part}" for part in ("third_party/acl/inc/acl/", "third_party/hccl/inc/", ADAPTER))

# Any other call that the wheel lacks is an error, so that a misspelt name cannot pass.
UNDECLARED_CALLS = ["aclSetAclOpExecutorRepeatable", "aclDestroyAclOpExecutor"]

SIZES = {"CANN_ROOT_INFO_BYTES": "sizeof(HcclRootInfo)", "CANN_COMM_NAME_BYTES": "COMM_NAME_MAX_LENGTH"}


class CheckError(Exception):
    pass


@dataclass
class Declarations:
    constants: list[tuple[str, str]]  # name, value
    calls: list[tuple[str, str]]  # name, the type of a pointer to it
    operators: list[str]
    typedefs: list[str]


def run(command: list[str], failure: str, source: str = "") -> str:
    try:
        result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    except OSError as error:
        raise CheckError(f"cannot run {command[0]}: {error.strerror}") from None
    if result.returncode:
        raise CheckError(f"{failure}:\n{result.stderr.rstrip()}")
    return result.stdout


def fetch_headers(cache: Path = ROOT / "build/cann-headers") -> Path:
    """Returns the wheel's include folder."""
    unpacked = cache / WHEEL_SHA256[:16]
    if not unpacked.is_dir():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as work:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-input", "--no-deps"]
            run([*pip, "--only-binary=:all:", *WHEEL_TAGS, "--dest", work, WHEEL], f"cannot download {WHEEL}")
            [wheel] = Path(work).glob("*.whl")
            if hashlib.sha256(wheel.read_bytes()).hexdigest() != WHEEL_SHA256:
                raise CheckError(f"{wheel.name} does not have the pinned SHA-256; check pip's index")
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(work, [name for name in archive.namelist() if name.startswith(KEPT)])
            (Path(work) / INCLUDE).rename(unpacked)
    return unpacked


def compiler() -> list[str]:
    """Huawei's hccl_types.h is not C."""
    return [*shlex.split(os.environ.get("CXX", "c++")), "-x", "c++", "-std=c++17"]


def read_declarations(ours: Path) -> Declarations:
    """Every list in declarations.h, by the ending of its name, so that a new one is checked too."""
    lists = (ours / "declarations.h").read_text()
    source = lists.replace("#pragma once", "") + "#define X(...) @ __VA_ARGS__\n"
    source += "".join(f"$ of_{name} {name}(X)\n" for name in re.findall(r"#define (\w+)\(X\)", lists))
    found = Declarations([], [], [], re.findall(r"^typedef [^{;]*;", (ours / "cann.h").read_text(), re.M))
    for expansion in run([*compiler(), "-E", "-P", "-"], "cannot read declarations.h", source).split("$")[1:]:
        title, *entries = (part.strip() for part in expansion.split("@"))
        for entry in entries:
            first, second, *rest = (part.strip() for part in entry.split(",", 2))
            if title.endswith("_CALLS"):
                found.calls.append((second, f"{first} (*){rest[0]}"))
            elif title.endswith("_OPERATORS"):
                found.operators.append(first)
            else:
                found.constants.append((first, second))
    return found


def check(ours: Path, headers: Path) -> str:
    """Returns what was checked, or raises with the compiler's words."""
    found = read_declarations(ours)
    borrowed = re.findall(r"^typedef (?:struct acl|.*\(\*_acl)[^;]*;", (headers / ADAPTER).read_text(), re.M)
    adapter = re.findall(r"\(\*_(\w+)\)", "".join(borrowed))
    calls = [(name, pointer) for name, pointer in found.calls if name not in UNDECLARED_CALLS]

    claims = {name: f"{name} == {value} && sizeof({name}) == sizeof(int)" for name, value in found.constants}
    claims |= {name: f"{name} == {theirs}" for name, theirs in SIZES.items()}
    for name, pointer in calls:
        theirs = f"_{name}" if name in adapter else f"decltype(&{name})"
        claims[name] = f"std::is_same_v<{theirs}, {pointer}>"
    lines = [f"#include <{name}>" for name in ("type_traits", "acl/acl.h", "hccl/hccl.h", "declarations.h")]
    lines += [*borrowed, *found.typedefs]  # C++ lets a typedef be repeated only for the same type
    lines += [f'static_assert({claim}, "{name} is not as Huawei has it");' for name, claim in claims.items()]
    folders = [headers, headers / "third_party/acl/inc", headers / "third_party/hccl/inc"]
    flags = ["-fsyntax-only", f"-I{ours}", *(f"-isystem{folder}" for folder in folders)]
    run([*compiler(), *flags, "-"], f"{ours} disagrees with the headers of {WHEEL}", "\n".join(lines))

    n_adapted = sum(name in adapter for name, _ in calls)
    return (
        f"{len(calls) - n_adapted} runtime and HCCL prototypes, {len(found.constants)} constants and "
        f"{len(SIZES)} sizes agree with CANN's headers in {WHEEL}, and {n_adapted} descriptor calls with "
        f"torch-npu's own types.\nNot checked, since the wheel does not declare them: "
        f"{', '.join(UNDECLARED_CALLS)}, and all {len(found.operators)} aclnn operators."
    )


if __name__ == "__main__":
    try:
        print(check(OURS, fetch_headers()))
    except CheckError as error:
        sys.exit(str(error))
