"""BLEURT (Sellam et al. 2020): a trained regression head over `[CLS] reference [SEP] candidate [SEP]`."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from gatewright.devices import choose_device
from gatewright.extras import require
from gatewright.metrics.batches import by_length, padded, place
from gatewright.metrics.pairs import Pair, texts_of
from gatewright.metrics.pretrained import Checkpoint
from gatewright.metrics.result import Score, signature
from gatewright.metrics.settings import ScoreSettings

DEFAULT_MODEL = "lucadiliello/BLEURT-20"

_MARKERS = 3
_SHAPE = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "max_position_embeddings",
    "type_vocab_size",
    "layer_norm_eps",
)


class Bleurt:
    """The mean over the lines, each of which scores its best over its references."""

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        checkpoint = Checkpoint(settings.bleurt_model or DEFAULT_MODEL, "BLEURT")
        self.lowercase, self.device = settings.lowercase, choose_device(settings.device)
        # A BERT with one output may as well be a reranker, and nothing but its name tells them apart.
        if not checkpoint.is_folder and "bleurt" not in checkpoint.name.lower():
            raise checkpoint.refusal("by its name it is not a BLEURT checkpoint")
        self.model, self.vocabulary = checkpoint.load(lambda at: (_load_model(at), _load_vocabulary(at)))
        self.label = checkpoint.label(self.model)
        place(self.model, self.device)
        # The checkpoints named -128 were trained on that length, but keep BERT's 512 positions.
        self.limit = 128 if checkpoint.name.endswith("-128") else self.model.config.max_position_embeddings

    def __call__(self, pairs: list[Pair]) -> Score:
        texts = texts_of(pairs)
        spelled = [text.lower() for text in texts] if self.lowercase else texts
        ids = dict(zip(texts, self.vocabulary.encode(spelled), strict=True))
        distinct = list(dict.fromkeys((text, pair.candidate) for pair in pairs for text in pair.references))
        room = self.limit - _MARKERS
        predictions = self._predict([trim(ids[first], ids[second], room) for first, second in distinct])
        scores = dict(zip(distinct, predictions, strict=True))
        lines = [max(scores[text, pair.candidate] for text in pair.references) for pair in pairs]
        cut = sum(any(len(ids[text] + ids[p.candidate]) > room for text in p.references) for p in pairs)
        described = signature(pairs, self.lowercase, model=self.label, length=self.limit)
        return Score(fmean(lines), described, lines, cut)

    @torch.inference_mode()
    def _predict(self, inputs: list[tuple[list[int], list[int]]]) -> list[float]:
        start, separator = self.vocabulary.start, self.vocabulary.separator
        rows = [[start, *reference, separator, *candidate, separator] for reference, candidate in inputs]
        sides = [[0] * (len(reference) + 2) + [1] * (len(candidate) + 1) for reference, candidate in inputs]
        scores = torch.empty(len(rows))
        for batch in by_length([len(row) for row in rows], self.device):
            logits = self.model(
                input_ids=padded((rows[index] for index in batch), self.device),
                token_type_ids=padded((sides[index] for index in batch), self.device),
                attention_mask=padded(([1] * len(rows[index]) for index in batch), self.device),
            ).logits
            scores[batch] = logits[:, 0].cpu()
        return scores.tolist()


def trim(reference: list[int], candidate: list[int], room: int) -> tuple[list[int], list[int]]:
    """As if the longer side lost its last token until both fit, the candidate when they are level."""
    reference = reference[: max(room - len(candidate), (room + 1) // 2)]
    return reference, candidate[: room - len(reference)]


@dataclass(frozen=True)
class _Vocabulary:
    encode: Callable[[list[str]], list[list[int]]]
    start: int
    separator: int


def _load_model(checkpoint: Checkpoint) -> Any:
    """Either layout, as one of transformers' own classes: BERT, or RemBERT if the embedding is narrow."""
    library = checkpoint.transformers
    stored, _ = library.PretrainedConfig.get_config_dict(checkpoint.location)
    if stored.get("model_type") not in ("bleurt", "bert"):
        raise checkpoint.refusal(f"its type is {stored.get('model_type')}, and BLEURT's is bleurt or bert")
    shape = {name: stored[name] for name in _SHAPE if name in stored}
    if stored.get("embedding_size") is None:
        config = library.BertConfig(num_labels=1, **shape)
        kind, renamed = library.BertForSequenceClassification, {r"^bleurt\.": "bert."}
    else:
        config = library.RemBertConfig(num_labels=1, input_embedding_size=stored["embedding_size"], **shape)
        kind = library.RemBertForSequenceClassification
        renamed = {
            r"^bleurt\.encoder\.embedding_projection": "rembert.encoder.embedding_hidden_mapping_in",
            r"^bleurt\.": "rembert.",
        }
    return checkpoint.model(kind, config, key_mapping=renamed)


def _load_vocabulary(checkpoint: Checkpoint) -> _Vocabulary:
    """SentencePiece for BLEURT-20, WordPiece for the older checkpoints. A typed `[SEP]` stays text."""
    if path := checkpoint.file("spm.model"):
        pieces = require("sentencepiece", "metrics").SentencePieceProcessor(model_file=str(path))
        start, separator = pieces.piece_to_id(["[CLS]", "[SEP]"])
        if pieces.unk_id() in (start, separator):
            raise checkpoint.refusal("its spm.model lacks [CLS] or [SEP]")
        return _Vocabulary(pieces.encode, start, separator)
    words = checkpoint.tokenizer(checkpoint.transformers.BertTokenizer, split_special_tokens=True)
    return _Vocabulary(
        lambda texts: words(texts, add_special_tokens=False, verbose=False)["input_ids"],
        words.cls_token_id,
        words.sep_token_id,
    )
