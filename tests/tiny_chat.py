"""Tiny chat models, and their replies by transformers' own `generate` with plain hooks.

This is the oracle of the tests of generation, so it shares no code with layerclaims.
"""

import tiny_models
import torch
from plain_hooks import MODULES

END_OF_TURN = "<end>"
# It has no role "narrator", ignores the role "note", trims each message and takes one option.
TEMPLATE = (
    "<s>{% for message in messages %}"
    "{% if message.role == 'narrator' %}{{ raise_exception('No such role.') }}{% endif %}"
    "{% if message.role != 'note' %}"
    "{{ message.role[0] }}0{{ message.content | trim }}<end>"
    "{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}a0{% if is_brief %}1{% endif %}{% endif %}"
)


def tokenizer():
    chat_tokenizer = tiny_models.tokenizer()
    chat_tokenizer.add_tokens(["\n"])
    chat_tokenizer.add_tokens([END_OF_TURN], special_tokens=True)
    chat_tokenizer.chat_template = TEMPLATE
    return chat_tokenizer


def model(kind, **shape):
    return tiny_models.with_head(kind, vocab_size=len(tokenizer()), **shape)


def save(folder, kind="llama", **shape):
    model(kind, **shape).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def user(text):
    return [{"role": "user", "content": text}]


def ids_of(messages, **options):
    continues = messages[-1]["role"] == "assistant"
    ending = "continue_final_message" if continues else "add_generation_prompt"
    options[ending] = True
    return tokenizer().apply_chat_template(messages, return_dict=False, **options)


def reply_ids(language_model, ids, vector=None, is_edited=None, max_new_tokens=6):
    """Generate greedily, while `vector` is added to block 1's input wherever `is_edited`."""
    seen = 0

    def add(_, args):
        nonlocal seen
        states = args[0].clone()
        for index in range(states.shape[1]):
            if vector is not None and is_edited(seen + index):
                states[0, index] += vector
        seen += states.shape[1]
        return states, *args[1:]

    kind = language_model.config.model_type
    block = language_model.get_submodule(MODULES.get(kind, ["backbone.layers"])[0])[1]
    stop_tokens = tokenizer().convert_tokens_to_ids(["</s>", END_OF_TURN])
    with block.register_forward_pre_hook(add):
        output = language_model.generate(
            torch.tensor([ids]),
            attention_mask=torch.ones(1, len(ids), dtype=torch.long),
            do_sample=False,
            max_new_tokens=max_new_tokens,
            eos_token_id=stop_tokens,
        )
    return output[0, len(ids) :].tolist()


def reply(language_model, ids, *edit, **options):
    generated = reply_ids(language_model, ids, *edit, **options)
    return tokenizer().decode(generated, skip_special_tokens=True)
