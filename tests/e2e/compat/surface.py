"""The surveys, which take the public surface from a build."""

from compat import survey_commands, survey_library, survey_replies, survey_requests
from compat.facts import Facts
from compat.samples import newest
from support.program import TEST_DATA, Program

# Each survey, and the files of tests/compat/surface that it fills.
SURVEYS = {
    survey_commands.flags: ["commands"],
    survey_commands.runs: ["json-output", "exit-statuses", "environment"],
    survey_commands.helm_values: ["helm-values"],
    survey_requests.routes: ["routes"],
    survey_requests.requests: ["requests"],
    survey_requests.gateway_inputs: ["gateway-config", "admin-requests"],
    survey_replies.replies: ["replies"],
    survey_replies.fleet: ["metrics", "admin-replies"],
    survey_replies.streaming: ["streaming"],
    survey_library.header: ["header"],
    survey_library.library: ["library"],
}


class Site:
    """What a survey works with. `folder` is an empty one of its own."""

    def __init__(self, build, folder, names):
        self.build, self.folder = build, folder
        self.cairn, self.model = Program(build / "cairn"), TEST_DATA / "tiny-k31"
        self.pairs = {name: (Facts(), Facts.read(name)) for name in names}

    def pair(self, name):
        """The facts that are found today, and those that are recorded."""
        return self.pairs[name]

    def sample(self, name):
        return newest(name)


def take(survey, build, folder):
    """{a file's name: (found, recorded)}"""
    site = Site(build, folder, SURVEYS[survey])
    survey(site)
    return site.pairs
