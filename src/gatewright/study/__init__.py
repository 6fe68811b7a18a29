"""Fair comparisons of cells: the trials, their statistics, and the report."""

from gatewright.study.comparison import compare
from gatewright.study.design import Design, Study, Variant
from gatewright.study.folder import read_results
from gatewright.study.problems.tensors import Tensors
from gatewright.study.results import Results
from gatewright.study.runner import run_study

__all__ = ["Design", "Results", "Study", "Tensors", "Variant", "compare", "read_results", "run_study"]
