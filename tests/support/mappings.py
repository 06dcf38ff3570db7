"""What a process has mapped, by the system's own figures."""

from collections import Counter
from pathlib import Path

KIB = 1 << 10


def survey(pid, model):
    """Sums a process's mappings: those of the model, and the memory that no file stands behind.

    Private_Clean is no guide: it counts every page of the page cache that one process maps."""
    sums, name = Counter(), ""
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        key, *fields = line.split(maxsplit=5)
        if not key.endswith(":"):
            name = fields[4] if len(fields) > 4 else ""
            sums["writable"] += name == str(model) and fields[0] != "r--s"
        elif name == str(model):
            if key in ("Anonymous:", "Swap:", "Locked:"):
                sums["model_private"] += int(fields[0]) * KIB
            elif key == "Rss:":
                sums["model_resident"] += int(fields[0]) * KIB
        elif key == ("Rss:" if name.endswith("(deleted)") else "Anonymous:"):
            sums["private"] += int(fields[0]) * KIB  # a newer lavapipe's buffers are in a memfd
    return sums
