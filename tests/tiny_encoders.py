"""Encoders of every supported family, with random weights."""

import json

import timm
import torch
import transformers as hf
from safetensors.torch import save_file
from samples import VOCABULARY
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SIZE = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
TEXT = {**SIZE, "vocab_size": 64, "intermediate_size": 64, "initializer_range": 0.1}
IMAGE = {**SIZE, "image_size": 32, "patch_size": 8, "initializer_range": 0.1}
MODELS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**TEXT)),
    "roberta": lambda: hf.RobertaForMaskedLM(hf.RobertaConfig(**TEXT, type_vocab_size=1)),
    "distilbert": lambda: hf.DistilBertModel(hf.DistilBertConfig(**TEXT, hidden_dim=64)),
    "electra": lambda: hf.ElectraModel(hf.ElectraConfig(**TEXT, embedding_size=16)),
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT, bos_token_id=0, eos_token_id=0)),
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT)),
    "vit": lambda: hf.ViTModel(hf.ViTConfig(**IMAGE, intermediate_size=64)),
    "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**IMAGE | {"image_size": 48})),
    "resnet": lambda: hf.ResNetModel(hf.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 1])),
}
DECODERS = ("gpt2", "llama")
PIXELS = {"mean": [0.5, 0.5, 0.5], "std": [0.25, 0.25, 0.25]}


def build(name, folder, seed=0):
    torch.manual_seed(seed)
    folder.mkdir(exist_ok=True)
    if name == "timm":
        model = timm.create_model("test_resnet")
        save_file(model.state_dict(), folder / "model.safetensors")
        settings = {"input_size": [3, 32, 32], "num_classes": 1000, **PIXELS}
        config = {"architecture": "test_resnet", "pretrained_cfg": settings}
        (folder / "config.json").write_text(json.dumps(config))
        return str(folder)
    MODELS[name]().save_pretrained(folder)
    if name in ("vit", "dinov2", "resnet"):
        settings = {"size": 32, "image_mean": PIXELS["mean"], "image_std": PIXELS["std"]}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    else:
        _tokenizer(framed=name not in DECODERS).save(str(folder / "tokenizer.json"))
    return str(folder)


def _tokenizer(framed):
    """A decoder's has no pad token, and asks for padding on the left."""
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]
    vocabulary = {word: number for number, word in enumerate(special + VOCABULARY)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    if framed:
        tokenizer.add_special_tokens(special)
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    else:
        tokenizer.enable_padding(direction="left")
    return tokenizer
