"""Each model's best layer and its scores on unrelated text, as the authors of BERTScore published them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    """`baselines` holds precision, recall and F1 at `layer`, by language."""

    layer: int
    baselines: dict[str, tuple[float, float, float]]


DEFAULT_MODELS = {"en": "roberta-large", "zh": "bert-base-chinese"}
MULTILINGUAL_MODEL = "bert-base-multilingual-cased"

# The figures are those of bert-score 0.3.13 (MIT licence).
PUBLISHED = {
    "roberta-large": Published(17, {"en": (0.83150584, 0.8314941, 0.83122575)}),
    "roberta-base": Published(10, {"en": (0.8146725, 0.8146619, 0.814463)}),
    "bert-base-uncased": Published(9, {"en": (0.35375935, 0.3537393, 0.35219112)}),
    "distilbert-base-uncased": Published(5, {"en": (0.6666034, 0.66660464, 0.66620487)}),
    "bert-base-chinese": Published(8, {"zh": (0.54804957, 0.5480091, 0.54755783)}),
    "bert-base-multilingual-cased": Published(
        9,
        {
            "cs": (0.6044539, 0.6045382, 0.604006),
            "de": (0.61532813, 0.61528224, 0.6147353),
            "en": (0.6320527, 0.6320019, 0.63146895),
            "es": (0.63474494, 0.6346978, 0.6342529),
            "et": (0.61113626, 0.6111767, 0.6106605),
            "fi": (0.6112424, 0.6111909, 0.6107369),
            "fr": (0.62573117, 0.62573653, 0.6252499),
            "it": (0.62051994, 0.6205607, 0.62006223),
            "lv": (0.61489826, 0.6149375, 0.614489),
            "pt": (0.6314677, 0.6314837, 0.63099706),
            "zh": (0.62840384, 0.62833464, 0.62803453),
        },
    ),
    "xlm-roberta-base": Published(
        9,
        {
            "cs": (0.801281, 0.80129445, 0.8010951),
            "de": (0.8099519, 0.80989397, 0.809723),
            "en": (0.81658614, 0.8165717, 0.81639785),
            "es": (0.8234212, 0.823385, 0.8232284),
            "et": (0.80481553, 0.8047997, 0.8046123),
            "fi": (0.8022079, 0.8021703, 0.8020057),
            "fr": (0.8198895, 0.81987315, 0.81971085),
            "it": (0.8156109, 0.8155815, 0.81542325),
            "lv": (0.8134348, 0.81347644, 0.81327385),
            "pt": (0.81777656, 0.8177529, 0.8175885),
            "zh": (0.82988167, 0.8298588, 0.82975745),
        },
    ),
}
