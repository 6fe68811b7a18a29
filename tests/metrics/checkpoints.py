"""Tiny random models in the published layouts, and a plain BLEURT to check against."""

import io
import json
import math
import random

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import save_file

WORDS = "the a cat dog bird sat chirps runs on by under mat window tree red small quickly , . Anna".split()  # noqa: SIM905
WIDTH, HEADS, LAYERS, POSITIONS = 16, 2, 3, 512
SHAPE = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": LAYERS,
    "intermediate_size": 24,
}
WORD_PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(word.lower() for word in WORDS), "##s"]


def sentences(count, seed, longest=20):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(1, longest))) for _ in range(count)]


def write_word_pieces(folder):
    (folder / "vocab.txt").write_text("\n".join(WORD_PIECES) + "\n")
    (folder / "tokenizer_config.json").write_text('{"do_lower_case": true, "model_max_length": 512}')


def write_bert(folder):
    write_word_pieces(folder)
    config = transformers.BertConfig(vocab_size=len(WORD_PIECES), initializer_range=0.2, **SHAPE)
    _write_encoder(transformers.BertModel(config), folder)


def write_roberta(folder):
    trained = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trained.train_from_iterator(sentences(200, 0), 400, special_tokens=special, show_progress=False)
    trained.save_model(str(folder))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 512}')
    config = transformers.RobertaConfig(
        vocab_size=400, max_position_embeddings=514, initializer_range=0.2, **SHAPE
    )
    _write_encoder(transformers.RobertaModel(config, add_pooling_layer=False), folder)


def _write_encoder(model, folder):
    # As in a trained model, all vectors lean one way. bert-score would let padding beat a negative match.
    for name, weight in model.named_parameters():
        if name.endswith("LayerNorm.bias"):
            weight.data.fill_(0.7)
    model.save_pretrained(folder)


class PlainBleurt:
    """Writes a checkpoint, and scores one pair at a time in float64, with no code from transformers.

    `narrow` is the layout of BLEURT-20, `wide` that of lucadiliello/bleurt-base, `bert` that of Elron's.
    """

    def __init__(self, folder, layout):
        self.folder, self.root = folder, "bert" if layout == "bert" else "bleurt"
        if layout == "narrow":
            self._write_sentence_pieces()
        else:
            write_word_pieces(folder)
            self.start, self.separator = WORD_PIECES.index("[CLS]"), WORD_PIECES.index("[SEP]")
            self.encode = lambda text: [WORD_PIECES.index(word) for word in text.lower().split()]
        embedding = 8 if layout == "narrow" else None
        self.weights = self._draw(embedding)
        config = {"model_type": self.root, "vocab_size": 50, "hidden_act": "gelu", **SHAPE}
        if layout == "bert":
            save_file(self.weights, folder / "model.safetensors")
        else:
            config["embedding_size"] = embedding
            buffer = {"bleurt.embeddings.position_ids": torch.arange(POSITIONS)[None]}
            torch.save(self.weights | buffer, folder / "pytorch_model.bin")
        (folder / "config.json").write_text(json.dumps(config))

    def _write_sentence_pieces(self):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences(200, 0)),
            model_writer=model,
            vocab_size=40,
            control_symbols=["[CLS]", "[SEP]"],
            minloglevel=2,
        )
        (self.folder / "spm.model").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        self.start, self.separator, self.encode = pieces["[CLS]"], pieces["[SEP]"], pieces.encode

    def _draw(self, embedding):
        narrow = embedding or WIDTH
        tables = {"word": 50, "position": POSITIONS, "token_type": 2}
        shapes = {"embeddings.LayerNorm": (narrow,), "pooler.dense": (WIDTH, WIDTH)}
        if embedding:
            shapes["encoder.embedding_projection"] = (WIDTH, narrow)
        for layer in range(LAYERS):
            parts = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")} | {
                "attention.output.dense": (WIDTH, WIDTH),
                "attention.output.LayerNorm": (WIDTH,),
                "intermediate.dense": (24, WIDTH),
                "output.dense": (WIDTH, 24),
                "output.LayerNorm": (WIDTH,),
            }
            shapes |= {f"encoder.layer.{layer}.{name}": shape for name, shape in parts.items()}
        weights = {
            f"{self.root}.embeddings.{name}_embeddings.weight": torch.randn(rows, narrow)
            for name, rows in tables.items()
        }
        shapes = {f"{self.root}.{name}": shape for name, shape in shapes.items()} | {"classifier": (1, WIDTH)}
        for name, shape in shapes.items():
            weights[f"{name}.weight"] = torch.randn(shape) / math.sqrt(shape[-1]) + (len(shape) == 1)
            weights[f"{name}.bias"] = torch.randn(shape[0]) / 10
        return weights

    def score(self, reference, candidate, limit=POSITIONS):
        first, second = self.encode(reference), self.encode(candidate)
        while len(first) + len(second) + 3 > limit:
            (first if len(first) > len(second) else second).pop()
        w = {name.removeprefix(f"{self.root}."): value.double() for name, value in self.weights.items()}

        def dense(name, x):
            return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

        def norm(name, x):
            x = x - x.mean(-1, keepdim=True)
            return (
                x / (x.square().mean(-1, keepdim=True) + 1e-12).sqrt() * w[f"{name}.weight"]
                + w[f"{name}.bias"]
            )

        ids = [self.start, *first, self.separator, *second, self.separator]
        sides = [int(position > len(first) + 1) for position in range(len(ids))]
        x = w["embeddings.word_embeddings.weight"][ids] + w["embeddings.token_type_embeddings.weight"][sides]
        x = norm("embeddings.LayerNorm", x + w["embeddings.position_embeddings.weight"][: len(ids)])
        if "encoder.embedding_projection.weight" in w:
            x = dense("encoder.embedding_projection", x)
        for layer in range(LAYERS):
            at = f"encoder.layer.{layer}"
            heads = [dense(f"{at}.attention.self.{n}", x).chunk(HEADS, -1) for n in ("query", "key", "value")]
            mixed = [
                (q @ k.T / math.sqrt(WIDTH / HEADS)).softmax(-1) @ v for q, k, v in zip(*heads, strict=True)
            ]
            x = x + dense(f"{at}.attention.output.dense", torch.cat(mixed, -1))
            x = norm(f"{at}.attention.output.LayerNorm", x)
            inner = dense(f"{at}.intermediate.dense", x)
            inner = inner * (1 + (inner / math.sqrt(2)).erf()) / 2
            x = norm(f"{at}.output.LayerNorm", x + dense(f"{at}.output.dense", inner))
        return dense("classifier", dense("pooler.dense", x[0]).tanh()).item()
