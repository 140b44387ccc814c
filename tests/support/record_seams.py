"""Adds the fingerprints of the PyG or DGL on the path to those that the patch knows.

Run ``python -m tests.support.record_seams pyg`` (or ``dgl``) once a new release's changes have been
read. After a change to the seams themselves, empty the file to ``{}`` and run it for each release.
"""

import importlib
import json
import sys
from pathlib import Path

from adaptive_gnn import patching
from adaptive_gnn.capture import recognition


def fingerprints(catalogue):
    return {
        recognition.label(seam): catalogue.fingerprint(seam, part)
        for name, part in catalogue.parts.items()
        for seam in catalogue.seams_of(name)
        if hasattr(seam, "owner")
    }


if __name__ == "__main__":
    with patching.patch():  # which lets DGL import
        importlib.import_module({"pyg": "torch_geometric", "dgl": "dgl"}[sys.argv[1]])
    seams = importlib.import_module(f"adaptive_gnn_{sys.argv[1]}.seams")
    path = Path(seams.__file__).with_name(recognition.KNOWN_CODE)
    known = json.loads(path.read_text())
    for label, found in fingerprints(seams.CATALOGUE).items():
        known[label] = sorted({*known.get(label, ()), found})
    lines = [f" {json.dumps(label)}: {json.dumps(known[label])}" for label in sorted(known)]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
