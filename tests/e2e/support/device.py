"""The device under the tests' servers: the CPU, or with CAIRN_TEST_DEVICE=ascend the A3 stand-in."""

import os

from support.ascend import standin_env

DEVICE = os.environ.get("CAIRN_TEST_DEVICE", "cpu")
assert DEVICE in ("cpu", "ascend"), "CAIRN_TEST_DEVICE must be cpu or ascend"
IS_CPU = DEVICE == "cpu"

DEVICE_FLAGS = [] if IS_CPU else ["--device", "ascend", "--precision", "exact"]
DEVICE_ENV = {} if IS_CPU else standin_env()


class Near(float):
    """Equal to any number within 1e-3: on an NPU the order of a sum depends on the batch."""

    __hash__ = None

    def __eq__(self, other):
        return abs(self - other) <= 1e-3 if isinstance(other, int | float) else NotImplemented

    def __ne__(self, other):
        return not self == other


# For the fractions in a server's replies, so that every comparison of them has the device's tolerance.
parse_float = float if IS_CPU else Near
