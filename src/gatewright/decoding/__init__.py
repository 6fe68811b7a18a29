"""Sampling and beam search, over one step interface that every model implements."""

from gatewright.decoding.beam import Hypothesis, beam_search
from gatewright.decoding.sampling import sample_tokens
from gatewright.decoding.settings import BeamSettings, GenerationSettings
from gatewright.decoding.stepper import Stepper
from gatewright.decoding.writing import Sample, generate_text, stream_text

__all__ = [
    "BeamSettings",
    "GenerationSettings",
    "Hypothesis",
    "Sample",
    "Stepper",
    "beam_search",
    "generate_text",
    "sample_tokens",
    "stream_text",
]
