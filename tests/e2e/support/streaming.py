"""Finds a --memory under which a model's weights come from the disk."""

import re

UNITS = {"kB": 1e3, "MB": 1e6, "GB": 1e9}


def memory_for(cairn, command, share):
    """That share of the way from the least that runs, to the least that holds all weights."""

    def needed(*flags):
        refusal = cairn(*command, "--memory", "1M", *flags, status=1).stderr
        number, unit = re.search(r"needs ([\d.]+) (\w+)", refusal).groups()
        return float(number) * UNITS[unit]

    least = needed()
    return int(least + share * (needed("--streaming", "off") - least))
