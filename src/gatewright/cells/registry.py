"""The built-in cells, by name."""

from gatewright.cells import (
    clocked,
    depth,
    elman,
    elstm,
    gru,
    hyper,
    layernorm,
    lstm,
    minimal,
    multiplicative,
    slim,
    slstm,
)
from gatewright.cells.base import Cell

BUILT_IN: dict[str, type[Cell]] = {
    "elman": elman.Elman,
    "lstm": lstm.LSTM,
    "peephole": lstm.Peephole,
    "gru": gru.GRU,
    "gru-cho": gru.ChoGRU,
    "elstm": elstm.ELSTM,
    "coupled": lstm.Coupled,
    "cifg": lstm.CIFG,
    "slim1": slim.Slim1,
    "slim2": slim.Slim2,
    "slim3": slim.Slim3,
    "phased": clocked.Phased,
    "hyper": hyper.Hyper,
    "depth-adaptive": depth.DepthAdaptive,
    "depth-gated": depth.DepthGated,
    "clockwork": clocked.Clockwork,
    "multiplicative": multiplicative.Multiplicative,
    "layernorm": layernorm.LayerNormLSTM,
    "mogrifier": multiplicative.Mogrifier,
    "slstm": slstm.SLSTM,
    "mingru": minimal.MinGRU,
    "minlstm": minimal.MinLSTM,
    "sru": minimal.SRU,
    "indrnn": elman.IndRNN,
}
