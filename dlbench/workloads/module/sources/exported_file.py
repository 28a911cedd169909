"""A .pt2 file, from torch.export.save."""

import os
from pathlib import Path

from dlbench.errors import InputError
from dlbench.workloads.module.sources.source import ModelSource, Sizes, digest_of, opened_archive
from dlbench.workloads.python_files import stem_of


class ExportedFile(ModelSource):
    form = "pt2"
    why_not_trained = "the mode of a .pt2 file was fixed as it was exported; use a module file"

    def __init__(self, path: Path) -> None:
        with opened_archive(path, "torch.export.save") as archive:
            names = archive.namelist()
        if not any(name.endswith(("/models/model.json", "_program.json")) for name in names):
            is_compiled = any("/aotinductor/" in name for name in names)
            held = "only code that AOTInductor compiled" if is_compiled else "no exported program"
            raise InputError(f"{path}: it holds {held}; write it with torch.export.save")
        self.name, self.path, self.digest = stem_of(path), os.path.abspath(path), digest_of([path])

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, (), "parameter")
        self._require_arrays(own_inputs, "a .pt2 file")
        return given
