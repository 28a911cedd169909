"""A model's repository on the Hugging Face hub, or a folder that is like one."""

import json
import os
from pathlib import Path
from typing import Any

from dlbench.errors import InputError
from dlbench.workloads.module import hub
from dlbench.workloads.module.sources.source import ModelSource, digest_of


class Repository:
    def __init__(self, name: str) -> None:
        """`name` is a folder, NAME or NAME@REVISION. It downloads only the config."""
        folder = Path(os.path.expanduser(name))
        if (
            "@" in name
            and not folder.is_dir()
            and os.path.isdir(own := name.partition("@")[0] or "-")
        ):
            raise InputError(
                f"hf:{name}: {own} is a folder, and only a model on the hub has revisions"
            )
        self.name, self.is_remote = name, not (name and os.path.isdir(folder))
        self.folder = hub.locate(name) if self.is_remote else folder.absolute()
        self.config_path = self.folder / "config.json"
        try:
            config = json.loads(self.config_path.read_bytes())
        except OSError as error:
            raise InputError(f"{self.config_path}: {error.strerror}") from None
        except ValueError as error:
            cause = f"it is damaged ({error}); download it again"
            raise InputError(f"{self.config_path}: {cause}") from None
        self.config: dict[str, Any] = config if isinstance(config, dict) else {}


class RepositoryModel(ModelSource):
    def __init__(self, repository: Repository) -> None:
        folder, self._remote = repository.folder, repository.is_remote
        self._config, self.path = repository.config, str(folder)
        if self._remote:
            self.name, self.digest = repository.name, folder.name[:12]
            return
        hub.require_weights(folder)
        files = [*sorted(folder.glob("*.safetensors")), *sorted(folder.glob("*.bin"))]
        files += sorted([*folder.glob(hub.MODULE_FILES), *folder.glob("modules.json")])
        self.name = folder.resolve().name
        self.digest = digest_of(filter(Path.is_file, [repository.config_path, *files]))

    def fetch(self) -> None:
        if self._remote:
            hub.download(self.name, Path(self.path))
            self._remote = False
