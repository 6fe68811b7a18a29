"""The graph's pointwise operations as Triton expressions."""

TYPES = {"f32": "tl.float32", "f64": "tl.float64"}

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LIBRARY = ("sqrt", "floor", "trunc", "atan", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos")

OPERATIONS = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    # Triton's own float32 division is inexact, so that floor(x / x) could be 0.
    "div": "libdevice.div_rn({0}, {1})",
    "neg": "{0} * -1.0",
    "spread": "{0}",
    "cast": "{0}.to({type})",
    "abs": "tl.abs({0})",
    "round": "libdevice.rint({0})",
    "remainder": "remainder({0}, {1})",
    "maximum": "maximum({0}, {1})",
    "minimum": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "where": "tl.where({0} != 0, {1}, {2})",
    "sigmoid": "1 / (1 + tl.exp(-{0}))",
    **{name: f"({{0}} {sign} {{1}}).to({{type}})" for name, sign in _COMPARISONS.items()},
    **{name: f"libdevice.{name}({{0}})" for name in _LIBRARY},
}

FOLDS = {
    "sum": ("0.0", OPERATIONS["add"], "tl.sum({0}, 1, keep_dims=True)"),
    "amax": ('-float("inf")', OPERATIONS["maximum"], "largest({0})"),
}
"""For each reduction: the term that changes nothing, how two tiles combine, and how a tile's columns do."""
