"""Greedy decoding in PyTorch, by a loop over a growing cache or by generate()."""

import itertools
import time

import torch
import transformers


class Decoder:
    """With the methods of a timeit.Timer. A call is one token, and the prefill is left out."""

    def __init__(self, model, context, route):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        self.prompt, self.route = torch.randint(1000, (1, context)), route

    def timeit(self, calls):
        """It needs no lead-in: the prefill is one."""

    def repeat(self, blocks, calls):
        with torch.inference_mode():
            ends = (self.generate if self.route == "generate" else self.loop)(1 + blocks * calls)
        return [end - start for start, end in itertools.pairwise(ends[::calls])]

    def loop(self, count):
        size = (
            {"max_cache_len": self.prompt.shape[1] + count} if self.route == "StaticCache" else {}
        )
        cache = getattr(transformers, self.route)(config=self.model.config, **size)
        tokens, ends = self.prompt, []
        for _ in range(count):
            tokens = self.model(tokens, cache=cache, logits_to_keep=1).logits.argmax(-1)
            ends.append(time.perf_counter())
        return ends

    def generate(self, count):
        ends = []

        def note_the_time(tokens, scores):
            ends.append(time.perf_counter())
            return scores

        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        self.model.generate(
            self.prompt, do_sample=False, logits_processor=[note_the_time], **lengths
        )
        return ends
