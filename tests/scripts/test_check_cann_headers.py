import os
import shutil

import pytest

import check_cann_headers
from check_cann_headers import OURS, CheckError, check, fetch_headers


@pytest.fixture(scope="module")
def headers():
    try:
        return fetch_headers()
    except CheckError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_our_declarations_agree_and_the_rest_is_named(headers):
    checked, unchecked = check(OURS, headers).splitlines()
    assert "agree with CANN's headers" in checked
    assert "aclDestroyAclOpExecutor" in unchecked
    assert "aclnn operators" in unchecked


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("aclrtSetDevice, (int32_t)", "aclrtSetDevice, (int64_t)", "aclrtSetDevice is not"),
        ("HcclResult, HcclCommDestroy", "void, HcclCommDestroy", "HcclCommDestroy is not"),
        ("(void *, aclDataType)", "(aclDataType, void *)", "aclCreateScalar is not"),
        ("aclrtFreeHost", "aclrtHostFree", "aclrtHostFree"),
        ("ACL_BF16, 27", "ACL_BF16, 26", "ACL_BF16 is not"),
        ("BYTES 4108", "BYTES 4104", "CANN_ROOT_INFO_BYTES is not"),
        ("typedef int aclError", "typedef long aclError", "aclError"),
    ],
)
def test_a_mistake_is_named(headers, tmp_path, right, wrong, words):
    for name in ("declarations.h", "cann.h"):
        path = shutil.copy(OURS / name, tmp_path / name)
        path.write_text(path.read_text().replace(right, wrong))
    with pytest.raises(CheckError, match=words):
        check(tmp_path, headers)


def test_another_wheel_is_not_unpacked(tmp_path, monkeypatch):
    def download(command, _):
        (tmp_path / command[command.index("--dest") + 1] / "other.whl").write_bytes(b"other")

    monkeypatch.setattr(check_cann_headers, "run", download)
    with pytest.raises(CheckError, match=r"other\.whl does not have the pinned SHA-256"):
        fetch_headers(tmp_path)
    assert list(tmp_path.iterdir()) == []
