"""Serves a model's folder as acme/tiny, with a branch v2, on port 8070 of the manual's own network."""

import signal
import sys
from pathlib import Path

from support.mock_hub import MockHub

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    files = {path.name: path.read_bytes() for path in Path(sys.argv[1]).iterdir()}
    with MockHub(files, port=8070) as hub:
        hub.publish(files, "v2")
        print(f"listening on {hub.url}", file=sys.stderr, flush=True)
        print(hub.url, flush=True)
        signal.sigwait({signal.SIGTERM})
