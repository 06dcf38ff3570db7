"""Uses an installed tare on the model given, and prints what the system says that it ran on."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path

import tare


def mapped_files(process):
    lines = Path(f"/proc/{process}/maps").read_text().splitlines()
    return sorted({line[line.index("/") :] for line in lines if "/" in line})


def children():
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{os.getpid()}\n" in status.read_text():
                yield status.parent.name
        except OSError:  # it has ended
            continue


report = {"package": tare.__file__, "left_out": tare.left_out()}
report["versions"] = [tare.__version__, metadata.version("libtare")]
for isolate in (False, True):
    with tare.Model(sys.argv[1], isolate=isolate, device="cpu") as model:
        report["isolated" if isolate else "inside"] = {
            "text": model.chat("Ça va?", max_tokens=8, temperature=0).text,
            "files": mapped_files("self"),
            "workers": {os.readlink(f"/proc/{id}/exe"): mapped_files(id) for id in children()},
        }
print(json.dumps(report))
