"""Asks a language model whether it would have chosen the tokens that a server has generated.

Two sound servers' greedy texts part at the first near-tie, so that equality would be no check.
"""

import functools
from typing import Any, List, NamedTuple, Tuple

from dlbench.errors import Unsupported
from dlbench.specs.module import ModuleJob
from dlbench.worker.server import Worker
from dlbench.worker.user_file import running_users_code


@functools.lru_cache(maxsize=1)
def _loaded(path: str, room_bytes: int) -> Tuple[Any, Any]:
    from dlbench.worker.modules.language import LanguageLoader
    from dlbench.worker.modules.loader import Room

    loader = LanguageLoader(ModuleJob("hub", path, phase="prefill"), "")
    is_huge = Room(room_bytes).widest(loader.stored_weights(), False) == "bfloat16"
    tokenizer = loader.tokenizer()
    if tokenizer is None:
        raise Unsupported("the reference has no tokenizer")
    return loader.build(dtype="bfloat16" if is_huge else "float32").module.eval(), tokenizer


def _score(model: Any, tokenizer: Any, prompt: str, text: str, is_chat: bool) -> Tuple[int, int]:
    """Counts the tokens that it would have chosen, and all that it has looked at."""
    import torch

    if is_chat and not tokenizer.chat_template:
        raise Unsupported("the server has a chat template, and the reference has none")
    if is_chat:
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    given, whole = (
        tokenizer(own, add_special_tokens=not is_chat)["input_ids"]
        for own in (prompt, prompt + text)
    )
    if whole[: len(given)] != given:  # The two have merged where they meet.
        whole = given + tokenizer(text, add_special_tokens=False)["input_ids"]
    generated, ends = whole[len(given) :], model.generation_config.eos_token_id
    ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    with torch.inference_mode():
        logits = model(input_ids=torch.tensor([whole[:-1]]), logits_to_keep=len(generated)).logits
    chosen = logits[0].argmax(-1).tolist()[: len(generated)]
    # Past its end, a server that was told to go on has tokens that its text does not show.
    count = next((place for place, token in enumerate(chosen) if token in ends), len(chosen))
    return sum(ours == theirs for ours, theirs in zip(chosen[:count], generated)), count


class Score(NamedTuple):
    path: str
    room_bytes: int
    replies: List[Tuple[str, str]]  # Each prompt, with the text that followed it.
    is_chat: bool

    def answer(self, worker: Worker) -> List[Tuple[int, int]]:
        with running_users_code(self.path, worker.context.backend):
            model, tokenizer = _loaded(self.path, self.room_bytes)
            return [_score(model, tokenizer, *reply, self.is_chat) for reply in self.replies]
