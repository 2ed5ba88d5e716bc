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
STAGES = {"image_size": 32, "depths": [1, 1], "initializer_range": 0.1}
SPECIAL_IDS = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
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
    "xlm-roberta": lambda: hf.XLMRobertaModel(hf.XLMRobertaConfig(**TEXT, type_vocab_size=1)),
    "causal-bert": lambda: hf.BertModel(hf.BertConfig(**TEXT, is_causal=True)),
    "mpnet": lambda: hf.MPNetModel(hf.MPNetConfig(**TEXT)),
    "deberta": lambda: hf.DebertaV2Model(hf.DebertaV2Config(**TEXT)),
    "modernbert": lambda: hf.ModernBertModel(hf.ModernBertConfig(**TEXT, **SPECIAL_IDS)),
    "longformer": lambda: hf.LongformerModel(hf.LongformerConfig(**TEXT, attention_window=8)),
    "xlnet": lambda: hf.XLNetModel(
        hf.XLNetConfig(vocab_size=64, d_model=32, n_layer=4, n_head=2, d_inner=64)
    ),
    "t5": lambda: hf.T5Model(hf.T5Config(**SIZE, vocab_size=64, d_kv=16, d_ff=64)),
    "wide-vit": lambda: hf.ViTModel(hf.ViTConfig(**IMAGE | {"image_size": [32, 48]})),
    "vit-mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**IMAGE, intermediate_size=64)),
    "beit": lambda: hf.BeitModel(hf.BeitConfig(**IMAGE, intermediate_size=64)),
    "clip": lambda: hf.CLIPModel(hf.CLIPConfig(text_config=TEXT, vision_config=IMAGE)),
    "siglip": lambda: hf.SiglipModel(hf.SiglipConfig(text_config=TEXT, vision_config=IMAGE)),
    "ijepa": lambda: hf.IJepaModel(hf.IJepaConfig(**IMAGE, intermediate_size=64)),
    "swin": lambda: hf.SwinModel(
        hf.SwinConfig(**STAGES, embed_dim=8, num_heads=[1, 2], window_size=2)
    ),
    "convnext": lambda: hf.ConvNextModel(
        hf.ConvNextConfig(**STAGES, hidden_sizes=[8, 16], num_stages=2)
    ),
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
    model = MODELS[name]()
    model.save_pretrained(folder)
    if "image" in model.input_modalities:
        size = {"height": 32, "width": 48} if name == "wide-vit" else 32
        settings = {"size": size, "image_mean": PIXELS["mean"], "image_std": PIXELS["std"]}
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
