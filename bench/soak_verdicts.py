"""The soak's verdicts, as functions of what was seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from harness import Line
from soak_clients import Tally

# The metrics that count what is lent, with their values at rest. The one connection is that which asks.
AT_REST = dict.fromkeys(
    [
        "cairn_sequences_running",
        "cairn_sequences_waiting",
        "cairn_prompt_tokens_due",
        'cairn_cache_tokens{state="held"}',
        'cairn_state_slots{state="held"}',
        "cairn_request_memory_bytes",
    ],
    0,
) | {"cairn_connections": 1}
GATEWAY_AT_REST = {
    "cairn_gateway_open_requests": 0,
    "cairn_gateway_request_memory_bytes": 0,
    "cairn_gateway_connections": 1,
}
OTHERS_AT_ZERO = (  # only some roles have these, or they have labels
    "cairn_handover_memory_bytes",
    "cairn_prefill_server_handovers",
    "cairn_gateway_replica_requests",
    "cairn_gateway_replica_held_tokens",
    "cairn_gateway_replica_due_tokens",
)
FAULTS = {
    "unequal": "Whole replies that differ from their solo run",
    "silent": "Replies that broke off without an error",
    "unexplained": "Good requests that failed with all workers up",
    "misjudged": "Bad requests without their 4xx",
}


@dataclass
class Sample:
    memory_bytes: int
    n_descriptors: int


def still_lent(metrics: Mapping[str, float], at_rest: Mapping[str, int]) -> list[str]:
    wanted = {name: 0 for name in metrics if name.startswith(OTHERS_AT_ZERO)} | dict(at_rest)
    return [f"{name} {metrics[name]:g}" for name, value in wanted.items() if metrics[name] != value]


def thirds(values: Sequence[int]) -> tuple[float, float]:
    """The medians of the middle and the last third. In the first, caches fill."""
    n = len(values)
    return median(values[n // 3 : 2 * n // 3]), median(values[2 * n // 3 :])


def flat_lines(name: str, samples: Sequence[Sample], growth_mb: float, n_clients: int) -> list[Line]:
    before, after = (size / 1e6 for size in thirds([sample.memory_bytes for sample in samples]))
    few, many = thirds([sample.n_descriptors for sample in samples])
    most = 2 * n_clients  # a client's request has a connection on each side
    return [
        Line(
            f"Memory of {name}",
            f"{before:.1f} MB, then {after:.1f}",
            f"at most {growth_mb:g} more",
            after - before <= growth_mb,
        ),
        Line(f"Descriptors of {name}", f"{few:g}, then {many:g}", f"at most {most} more", many - few <= most),
    ]


def none_line(subject: str, found: Sequence[str]) -> Line:
    return Line(subject, "; ".join(found) or "none", "none", not found)


def fault_lines(tally: Tally) -> list[Line]:
    counts = {subject: len(tally.faults[kind]) for kind, subject in FAULTS.items()}
    return [Line(subject, f"{n:,}", "0", n == 0) for subject, n in counts.items()]


def coverage_lines(counts: Mapping[str, float]) -> list[Line]:
    """A soak in which one of these never happened has not tested it."""
    return [Line(subject, f"{n:,.0f}", "some", n > 0) for subject, n in counts.items()]
