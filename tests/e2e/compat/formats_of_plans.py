"""What the planner reads."""

from compat.samples import LATER, Format, assert_holds, edit_json, newest, read_json, write_json


class Hardware(Format):
    """Files that users wrote, and one that cairn printed. NAME.expected has the figures that one states."""

    name = "hardware"

    def check(self, folder):
        for path in folder.glob("*.json"):
            expected = path.with_suffix(".expected")
            stated = read_json(expected if expected.exists() else path)
            del stated["version"]
            assert_holds(self.cairn.json("plan", "--hardware", path), stated)

    def make_later(self, folder):
        edit_json(folder / "printed.json", version=LATER, novelty=1)

    def complaint(self, folder):
        return self.cairn("plan", "--hardware", folder / "printed.json", status=1).stderr


class Profile(Format):
    name = "profile"

    def make(self, folder):
        flags = ("--threads", 1, "--prompt", 32, "--generate", 4)
        write_json(folder / "profile.json", self.cairn.json("profile", self.model, *flags))

    def plan(self, folder, status=0):
        flags = ("--hardware", newest(Hardware.name) / "with-units.json", "--tp", 1, "--context", 512)
        return self.cairn(
            "plan", self.model, *flags, "--profile", folder / "profile.json", "--json", status=status
        )

    def check(self, folder):
        """The model of speed may improve, so this asks only that each part of the profile still counts."""
        path, plan = folder / "profile.json", self.plan(folder).stdout
        profile = read_json(path)
        for part in ("ceilings", "operators"):
            write_json(path, profile | {part: scaled(profile[part])})
            assert self.plan(folder).stdout != plan, f"a profile's {part} no longer counts"

    def make_later(self, folder):
        edit_json(folder / "profile.json", version=LATER, threads={})

    def complaint(self, folder):
        return self.plan(folder, status=1).stderr


def scaled(value, key=""):
    """With three times the seconds and rates."""
    if isinstance(value, dict):
        return {name: scaled(member, name) for name, member in value.items()}
    if isinstance(value, list):
        return [scaled(item, key) for item in value]
    return 3 * value if isinstance(value, float) and key.endswith(("seconds", "_s")) else value
