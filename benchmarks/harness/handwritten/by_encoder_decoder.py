"""An encoder-decoder's greedy loop in PyTorch, timed around one length of its output."""

import time

import torch
import transformers


class Decoder:
    """With the methods of a timeit.Timer. A call is one token, and the encoder is left out."""

    def __init__(self, model, context, output_length):
        config = transformers.AutoConfig.from_pretrained(model)
        is_spoken = hasattr(config, "num_mel_bins")
        kind = "AutoModelForSpeechSeq2Seq" if is_spoken else "AutoModelForSeq2SeqLM"
        self.model = getattr(transformers, kind).from_pretrained(model, dtype=torch.float32)
        shape = (1, config.num_mel_bins, 3000) if is_spoken else (1, context)
        source = torch.randn(shape) if is_spoken else torch.randint(1000, shape)
        caches = [transformers.DynamicCache() for _ in range(2)]
        self.cache = transformers.EncoderDecoderCache(*caches)
        with torch.inference_mode():
            self.encoded = self.model.get_encoder()(source)
            self.token = self.step(torch.randint(1000, (1, output_length)))[:, -1:].argmax(-1)

    def step(self, tokens):
        given = {"encoder_outputs": self.encoded, "cache": self.cache, "use_cache": True}
        return self.model(decoder_input_ids=tokens, **given).logits

    def timeit(self, calls):
        self.repeat(1, calls)

    @torch.inference_mode()
    def repeat(self, blocks, calls):
        times_s = []
        for _ in range(blocks):
            began = time.perf_counter()
            for _ in range(calls):
                self.token = self.step(self.token).argmax(-1)
            times_s.append(time.perf_counter() - began)
            self.cache.crop(-calls)
        return times_s
