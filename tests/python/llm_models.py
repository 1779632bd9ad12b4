"""Tiny random language models, with a tokeniser of their own."""

import functools

import tokenizers
import torch
import transformers

import temper

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CORPUS = "The quick brown fox jumps over the lazy dog, and the user asks the assistant: naïve café? 日本語 🙂 " * 3
VOCABULARY = 333  # No multiple of the sampler's groups.
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}


@functools.cache
def tokenizer():
    """Bytes and a few merges, so that most characters beyond ASCII take several tokens."""
    bytes_ = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core = tokenizers.Tokenizer(tokenizers.models.BPE())
    core.pre_tokenizer, core.decoder = bytes_, tokenizers.decoders.ByteLevel()
    special = ["<|start|>", "<|end|>"]
    options = {"vocab_size": 300, "special_tokens": special, "initial_alphabet": bytes_.alphabet()}
    core.train_from_iterator([CORPUS], tokenizers.trainers.BpeTrainer(**options, show_progress=False))
    tokens = {"bos_token": special[0], "eos_token": special[1], "unk_token": special[1], "pad_token": special[1]}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=TEMPLATE, **tokens)


def random_model(kind, seed=0, **changes):
    """Biases and norms are random too, and weights are large enough for the context to decide the next token."""
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * 0.25
    return model


def save(model, folder):
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder


def build(folder, **options):
    return temper.llm.build(folder, **{"precision": "fp32", "time_budget": 0, "progress": False} | options)


def greedy_tokens(model, prompt, count, **options):
    """Those of `transformers`."""
    given = torch.tensor([prompt])
    options = {"eos_token_id": None, "do_sample": False, "attention_mask": torch.ones_like(given)} | options
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, its threads would spend ten times as long waiting for each other.
    try:
        return model.generate(given, max_new_tokens=count, **options)[0, len(prompt) :].tolist()
    finally:
        torch.set_num_threads(threads)


def finished(generation):
    "".join(generation)
    return generation


def prompt_of(length, seed=0):
    return torch.randint(2, VOCABULARY, [length], generator=torch.Generator().manual_seed(seed)).tolist()


@functools.cache
def _llama(base, device):
    reference = random_model("llama", attention_bias=True, mlp_bias=True)
    folder = save(reference, base / "llm" / "tiny")
    build(folder, device=device).save(folder.with_suffix(".temper"))
    return reference, folder, folder.with_suffix(".temper")


def llama(request):
    """One for the whole session: the model of `transformers`, its folder, and its engine's file."""
    return _llama(request.getfixturevalue("tmp_path_factory").getbasetemp(), request.getfixturevalue("device"))
