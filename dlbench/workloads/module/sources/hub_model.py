"""A model of the transformers library."""

from dlbench.errors import InputError, OptionError
from dlbench.specs.module import most_tokens
from dlbench.workloads.module.sources.repository import Repository, RepositoryModel
from dlbench.workloads.module.sources.source import USUAL_LENGTH, Sizes

_CAUSAL_HEADS = ("ForCausalLM", "LMHeadModel")
_GENERATING_HEADS = ("ForConditionalGeneration", "MTModel", "WithLMHeadModel")
_USUAL_OUTPUT_LENGTH = 32


class HubModel(RepositoryModel):
    form, package = "hub", "transformers"

    def __init__(self, repository: Repository) -> None:
        config = repository.config
        if "model_type" not in config:
            cause = "it has no model_type, so it is no model of transformers"
            raise InputError(f"{repository.config_path}: {cause}; load it in a module file")
        if isinstance(quantised := config.get("quantization_config"), dict):
            method = quantised.get("quant_method", "its own method")
            raise InputError(
                f"hf:{repository.name} is quantised by {method}, so it has no float weights to "
                "check against; name the model that it was made from, with a contestant such as "
                "onnxruntime:int8"
            )
        super().__init__(repository)
        self._is_spoken = not config.keys().isdisjoint(["num_mel_bins", "conv_stride"])
        heads = config.get("architectures") or []
        generates = any(h.endswith(_GENERATING_HEADS) or h == "BartModel" for h in heads)
        self.has_encoder = generates and bool(config.get("is_encoder_decoder"))

    def completed(self, given: Sizes, own_inputs: str | None) -> Sizes:
        self._require_known(given, (), "parameter")
        takes_text = "vocab_size" in self._config or "text_config" in self._config
        is_spoken = self._is_spoken
        takes_text &= not is_spoken
        if not takes_text and ("sequence_length" in given or own_inputs == "texts"):
            option = "sequence_length" if "sequence_length" in given else "inputs"
            raise OptionError(option, f"{self.name} takes no text")
        if own_inputs in ("images", "sounds") and (
            takes_text or is_spoken != (own_inputs == "sounds")
        ):
            raise OptionError(
                "inputs", f"{self.name} takes no {own_inputs}" + " alone" * takes_text
            )
        if (most := self._most_tokens) and int(given.get("sequence_length", 0)) > most:
            raise OptionError("sequence_length", f"{self.name} takes at most {most} tokens")
        usual: Sizes = {"batch_size": 1}
        if takes_text and not own_inputs:
            usual["sequence_length"] = min(USUAL_LENGTH, most or USUAL_LENGTH)
        return {**usual, **given}

    @property
    def _most_tokens(self) -> int | None:
        return most_tokens(self._config)

    def for_generation(self, phase: str, given: Sizes) -> Sizes:
        if self.has_encoder:
            return self._for_encoder_decoder(phase, given)
        sizes, heads = self.completed(given, None), self._config.get("architectures") or []
        is_multimodal = "text_config" in self._config and not self._config.get("is_encoder_decoder")
        causal = (*_CAUSAL_HEADS, *(["ForConditionalGeneration"] if is_multimodal else []))
        if "sequence_length" not in sizes or not any(head.endswith(causal) for head in heads):
            raise OptionError(
                "mode", f"{phase} is for a model that generates text, and {self.name} does not"
            )
        if phase == "decode" and sizes["sequence_length"] == (most := self._most_tokens):
            if "sequence_length" not in given:
                return {**sizes, "sequence_length": int(sizes["sequence_length"]) - 1}
            cause = f"{self.name} takes {most} tokens with the new one"
            raise OptionError("sequence_length", f"{cause}, so give a context below that")
        return sizes

    def _for_encoder_decoder(self, phase: str, given: Sizes) -> Sizes:
        """The length is that of the encoder's text, and `output_length` that of the decoder's."""
        others = {name: value for name, value in given.items() if name != "output_length"}
        self._require_known(others, ["output_length"], "parameter")
        sizes, length = self.completed(others, None), given.get("output_length")
        most = self._config.get("max_target_positions") or self._most_tokens or 1 << 20
        if length is not None and not (isinstance(length, int) and 0 < length < most):
            raise OptionError("param", f"output_length must be from 1 to {most - 1:,}")
        usual = min(_USUAL_OUTPUT_LENGTH, most - 1)
        return {**sizes, "output_length": length or usual} if phase == "decode" else sizes
