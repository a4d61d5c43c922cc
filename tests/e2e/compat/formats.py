"""Every format that cairn stores in files. docs/compatibility.md lists them too."""

from compat.formats_of_gateways import Config, Conversations, Launches, Rollout
from compat.formats_of_models import DiskCache, DownloadFolder, HubCache, Probes, Recording
from compat.formats_of_plans import Hardware, Profile

FORMATS = [DiskCache, HubCache, DownloadFolder, Probes, Recording, Hardware, Profile]
FORMATS += [Config, Rollout, Launches, Conversations]
