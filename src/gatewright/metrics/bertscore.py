"""BERTScore (Zhang et al. 2020): each token is matched with the most similar token of the other text."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gatewright.devices import choose_device
from gatewright.errors import InputError
from gatewright.metrics.batches import Ids, by_length, padded, place
from gatewright.metrics.bertscore_models import DEFAULT_MODELS, MULTILINGUAL_MODEL, PUBLISHED, Published
from gatewright.metrics.pairs import Pair, texts_of
from gatewright.metrics.pretrained import Checkpoint
from gatewright.metrics.result import Score, signature
from gatewright.metrics.settings import ScoreSettings

# Vectors are kept for this many tokens at a time: 256 MB with roberta-large.
HELD_TOKENS = 1 << 16
_UNUSED = ("pooler.", "decoder.")


class BertScore:
    """F1 from 0 to 1, with precision and recall. Each is a line's best over its references."""

    def __init__(self, language: str, settings: ScoreSettings) -> None:
        location = settings.bertscore_model or DEFAULT_MODELS.get(language, MULTILINGUAL_MODEL)
        checkpoint = Checkpoint(location, "BERTScore")
        published = PUBLISHED.get(checkpoint.name.rpartition("/")[2])
        if settings.layer is not None:
            self.layer = settings.layer
        elif published:
            self.layer = published.layer
        else:
            raise InputError(f"the best layer of {checkpoint.name} is not known: choose one with --layer")
        self.baseline = settings.baseline
        if settings.rescale and self.baseline is None:
            self.baseline = _published_baseline(published, self.layer, language, checkpoint.name)
        self.settings = settings
        self.encoder = Encoder(checkpoint, self.layer, choose_device(settings.device))

    def __call__(self, pairs: list[Pair]) -> Score:
        ids, cut = self.encoder.tokenize(texts_of(pairs), self.settings.lowercase)
        weigh = self._weigher([ids[text] for pair in pairs for text in pair.references])
        rows = []
        for group in _groups(pairs, ids):
            vectors = self.encoder.embed([ids[text] for text in texts_of(group)])
            sides = {tokens: (found, weigh(tokens)) for tokens, found in vectors.items()}
            for pair in group:
                matches = [_match(*sides[ids[pair.candidate]], *sides[ids[text]]) for text in pair.references]
                rows.append([max(values) for values in zip(*matches, strict=True)])
        table = torch.tensor(rows, dtype=torch.float64)  # [line, (precision, recall, F1)]
        if self.baseline is not None:
            baseline = table.new_tensor(self.baseline)
            table = (table - baseline) / (1 - baseline)
        precision, recall, f1 = table.mean(0).tolist()
        precisions, recalls, lines = table.T.tolist()
        described = signature(
            pairs,
            self.settings.lowercase,
            model=self.encoder.label,
            layer=self.layer,
            idf="yes" if self.settings.idf else "no",
            baseline=",".join(f"{value:.6g}" for value in self.baseline or ()) or "no",
        )
        lines_cut = sum(not cut.isdisjoint(texts_of([pair])) for pair in pairs)
        return Score(f1, described, lines, lines_cut, precision, recall, precisions, recalls)

    def _weigher(self, references: list[Ids]) -> Callable[[Ids], Tensor]:
        """Gives the weights of a text's tokens. They sum to 1, or to 0 if the text is empty."""
        seen_in = Counter(token for tokens in references for token in set(tokens))

        def weigh(tokens: Ids) -> Tensor:
            weights = [float(token not in self.encoder.markers) for token in tokens]
            if self.settings.idf:
                rarities = [math.log((len(references) + 1) / (seen_in[token] + 1)) for token in tokens]
                # If every token is in every reference, as with a single pair, none counts more than another.
                weights = rarities if any(rarities) else weights
            return F.normalize(torch.tensor(weights), p=1, dim=0)

        return weigh


class Encoder:
    """A model up to one layer, with its tokenizer."""

    def __init__(self, checkpoint: Checkpoint, layer: int, device: torch.device) -> None:
        library = checkpoint.transformers
        self.tokenizer, self.model = checkpoint.load(lambda files: _load(files, layer))
        self.label, self.device = checkpoint.label(self.model, _UNUSED), device
        place(self.model, device)
        self.limit = min(self.tokenizer.model_max_length, _positions(self.model))
        self.markers = {self.tokenizer.cls_token_id, self.tokenizer.sep_token_id}
        # These spell a word differently after a space, and the first word must match the same word elsewhere.
        self.prefix = " " * isinstance(self.tokenizer, library.RobertaTokenizer | library.GPT2Tokenizer)

    def tokenize(self, texts: list[str], lowercase: bool = False) -> tuple[dict[str, Ids], set[str]]:
        """Each text's ids, and the texts that were too long and lost their end."""
        spelled = [text and self.prefix + (text.lower() if lowercase else text) for text in texts]
        whole = self.tokenizer(spelled, verbose=False)["input_ids"]
        ids, cut = {}, set()
        for text, spelling, tokens in zip(texts, spelled, whole, strict=True):
            if len(tokens) > self.limit:
                tokens = self.tokenizer.encode(spelling, truncation=True, max_length=self.limit)
                cut.add(text)
            ids[text] = tuple(tokens)
        return ids, cut

    @torch.inference_mode()
    def embed(self, texts: list[Ids]) -> dict[Ids, Tensor]:
        """Each text's token vectors, of length 1: [token, width]."""
        vectors = {text: torch.empty(0, 0) for text in texts}
        texts = [text for text in vectors if text]
        for batch in by_length([len(text) for text in texts], self.device):
            rows = [texts[index] for index in batch]
            states = self.model(
                input_ids=padded(rows, self.device, self.tokenizer.pad_token_id or 0),
                attention_mask=padded(([1] * len(row) for row in rows), self.device),
            ).last_hidden_state
            for row, found in zip(rows, F.normalize(states, dim=-1).cpu(), strict=True):
                vectors[row] = found[: len(row)]
        return vectors


def _load(checkpoint: Checkpoint, layer: int) -> tuple[Any, Any]:
    """The tokenizer, and the model without the layers above `layer`."""
    library = checkpoint.transformers
    config = library.AutoConfig.from_pretrained(checkpoint.location, trust_remote_code=False)
    if layer > config.num_hidden_layers:
        raise InputError(
            f"{checkpoint.name} has no layer {layer}: give --layer 0 to {config.num_hidden_layers}"
        )
    config.num_hidden_layers = layer
    tokenizer = checkpoint.tokenizer(library.AutoTokenizer, truncation_side="right")
    model = checkpoint.model(library.AutoModel, config, _UNUSED)
    return tokenizer, model.get_encoder() if config.is_encoder_decoder else model


def _match(
    candidate: Tensor, candidate_weights: Tensor, reference: Tensor, reference_weights: Tensor
) -> tuple[float, float, float]:
    """Precision, recall and F1, all 0 if either text is empty."""
    if not (candidate_weights.any() and reference_weights.any()):
        return 0.0, 0.0, 0.0
    similarity = candidate @ reference.T
    precision = min(float(similarity.amax(1) @ candidate_weights), 1.0)
    recall = min(float(similarity.amax(0) @ reference_weights), 1.0)
    return precision, recall, 2 * precision * recall / (precision + recall or 1.0)


def _groups(pairs: list[Pair], ids: dict[str, Ids]) -> Iterator[list[Pair]]:
    """Runs of pairs whose distinct texts have about HELD_TOKENS tokens."""
    start, held, size = 0, set[str](), 0
    for stop, pair in enumerate(pairs, 1):
        new = set(texts_of([pair])) - held
        held |= new
        size += sum(len(ids[text]) for text in new)
        if size >= HELD_TOKENS or stop == len(pairs):
            yield pairs[start:stop]
            start, held, size = stop, set(), 0


def _positions(model: torch.nn.Module) -> int:
    """The longest input. RoBERTa numbers its positions from just after the padding id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    positions = getattr(model.config, "max_position_embeddings", -1)
    return (positions if positions > 0 else 512) - (0 if padding is None else padding + 1)


def _published_baseline(
    published: Published | None, layer: int, language: str, name: str
) -> tuple[float, float, float]:
    if published is None or layer != published.layer:
        raise InputError(
            f"no baseline is known for layer {layer} of {name}: "
            "give --baseline the precision, recall and F1 of unrelated texts"
        )
    if language not in published.baselines:
        raise InputError(
            f"{name} has baselines for {', '.join(published.baselines)} only: "
            "name the references' language with --language, or give your own --baseline"
        )
    return published.baselines[language]
