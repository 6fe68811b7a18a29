"""Scores of candidate texts against references. Only BERTScore and BLEURT import torch."""

from gatewright.metrics.result import Score
from gatewright.metrics.scoring import DEFAULT_METRICS, METRICS, metric_names, score, score_settings
from gatewright.metrics.settings import ScoreSettings

__all__ = ["DEFAULT_METRICS", "METRICS", "Score", "ScoreSettings", "metric_names", "score", "score_settings"]
