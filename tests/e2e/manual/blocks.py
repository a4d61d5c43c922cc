"""Finds the commands in a page."""

import re
import shlex
import textwrap
from dataclasses import dataclass

SHELLS = {"sh", "bash", "shell", "console"}
LIKE_A_COMMAND = re.compile(r"^(\$ |(sudo|make|curl|mpirun) |(build/)?cairn [a-z]+ )", re.M)


@dataclass
class Command:
    text: str  # on one line, without its comment
    output: str | None = None  # what a `console` block shows after it

    @property
    def words(self):
        """From the program's name on."""
        words = shlex.split(self.text)
        while words and (words[0] == "sudo" or re.match(r"\w+=", words[0])):
            del words[0]
        return words


def fenced(page):
    """The (language, text) of each block."""
    found = re.findall(r"^ *(```+|~~~+) *(\w*).*\n((?:.*\n)*?) *\1 *$", page, re.M)
    return [(language, textwrap.dedent(text)) for _, language, text in found]


def without_comment(line):
    return re.sub(r"""('[^']*'|"[^"]*")|(?:^|\s)#.*""", lambda found: found[1] or "", line).strip()


def commands_of(language, text):
    commands = []
    for line in re.sub(r" *\\\n *", " ", text).splitlines():
        if language != "console":
            commands += map(Command, filter(None, [without_comment(line)]))
        elif line.startswith("$ "):
            commands.append(Command(without_comment(line[2:]), ""))
        else:
            commands[-1].output += f"{line}\n"
    return commands


def shell_blocks(page):
    """A list of commands for each."""
    for language, text in fenced(page):
        is_hidden = language in ("", "text") and LIKE_A_COMMAND.search(text)
        assert not is_hidden, f"mark this block as `sh` or `console`, so that it is tested:\n{text}"
    return [commands_of(language, text) for language, text in fenced(page) if language in SHELLS]
