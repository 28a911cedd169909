"""An image model of the timm library."""

from dlbench.errors import OptionError
from dlbench.workloads.module.sources.repository import RepositoryModel
from dlbench.workloads.module.sources.source import Sizes


class TimmModel(RepositoryModel):
    form = package = "timm"

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, (), "parameter")
        if "sequence_length" in given:
            raise OptionError("sequence_length", f"{self.name} takes no text")
        if own_inputs in ("texts", "sounds"):
            raise OptionError("inputs", f"{self.name} takes no {own_inputs}")
        return {"batch_size": 1, **given}
