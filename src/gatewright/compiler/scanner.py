from gatewright.compiler import eager
from gatewright.compiler.watch import Watch


class Scanner:
    def __init__(self):
        self.warned = set()

    def __call__(self, module, step, inputs, state, lengths=None, reverse=False, weights=None, backend="auto"):
        if weights:
            watch = Watch(module)
            tensors = list(watch.tensors)
            for name, tensor in weights.items():
                tensors[watch.places[name]] = tensor
            module = watch.rebound(tensors)
        return eager.scan(module, step, inputs, state, lengths, reverse)

    def explain(self, *a, **k):
        return "eager"


def recurrent_entries(module, step, inputs, state):
    return {name: None for name, p in module.named_parameters() if name.startswith("wh.") and p.dim() == 2}
