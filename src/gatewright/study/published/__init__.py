"""Three papers that each claim a better cell, as studies that put the claims to the test."""

from gatewright.study.published.report import Reproduction
from gatewright.study.published.reproduction import PAPERS, reproduce

__all__ = ["PAPERS", "Reproduction", "reproduce"]
