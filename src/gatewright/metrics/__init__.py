"""Scores of candidate texts against references. Only BERTScore and BLEURT import torch."""

from gatewright.metrics.result import Score
from gatewright.metrics.scoring import METRICS, score
from gatewright.metrics.settings import ScoreSettings

__all__ = ["METRICS", "Score", "ScoreSettings", "score"]
