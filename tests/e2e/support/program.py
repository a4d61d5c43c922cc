"""Runs a program as a user would."""

import json
import os
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
TEST_DATA = ROOT / "tests" / "data"


class Program:
    def __init__(self, path):
        self.path = path

    def __call__(self, *args, input=None, env=None, status=0, cwd=None, timeout=300):
        """Returns the CompletedProcess, after checking its exit status (unless `status` is None).

        `input` is text or bytes. `env` changes the environment; a value of None removes a variable.
        The output is text, with its line ends as they were and invalid bytes as surrogates.
        """
        command = [str(self.path), *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
        variables = {
            name: str(value) for name, value in (os.environ | (env or {})).items() if value is not None
        }
        if isinstance(input, str):
            input = input.encode(errors="surrogateescape")
        done = subprocess.run(
            command,
            input=input or b"",
            env=variables,
            cwd=cwd,
            timeout=timeout,
            capture_output=True,
            check=False,
        )
        done.stdout = done.stdout.decode(errors="surrogateescape")
        done.stderr = done.stderr.decode(errors="surrogateescape")
        if status is not None and done.returncode != status:
            shown = shlex.join(map(os.fsdecode, command))[:400]
            raise AssertionError(f"`{shown}` exited with {done.returncode}, not {status}:\n{done.stderr}")
        return done

    def json(self, *args, **options):
        """Runs a command with --json and parses what it prints."""
        flags_end = args.index("--") if "--" in args else len(args)
        return json.loads(self(*args[:flags_end], "--json", *args[flags_end:], **options).stdout)
