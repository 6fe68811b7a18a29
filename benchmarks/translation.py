"""Training and beam search against the same translator in plain PyTorch.

    python benchmarks/translation.py MODEL

MODEL is an LSTM translator trained on multi30k with the default blocks. The peer has its weights, its
batches and its search, on nn.LSTM, nn.Linear, cross_entropy and fused AdamW. Both run in turns.
"""

import argparse
import copy
import statistics
import time
from dataclasses import fields

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import gatewright as gw
from gatewright.decoding import BeamSettings
from gatewright.models.translator_network import Dense
from gatewright.models.translator_search import by_length, padded
from gatewright.text import END, read_pair_corpus
from gatewright.training import translation
from gatewright.training.optimizer import Optimizer
from gatewright.training.translation_settings import TranslationSettings

BEAM, PENALTY, RATE = 5, 1.5, 1e-4


class TorchLSTM(nn.Module):
    """Packing keeps padding out of the backward direction. Without it oneDNN runs, which is faster."""

    def __init__(self, layer):
        super().__init__()
        self.pack = layer.bidirectional
        self.lstm = nn.LSTM(layer.input_size, layer.hidden_size, bidirectional=layer.bidirectional)
        for cell, (wx, wh, bias, spare) in zip(layer.cells, self.lstm.all_weights, strict=True):
            wx.data, wh.data, bias.data = cell.wx.weight.data, cell.wh.weight.data, cell.wx.bias.data
            spare.data.zero_()

    def forward(self, x, state, lengths):
        if not self.pack or lengths.min() == len(x):
            return self.lstm(x, state)
        y, state = self.lstm(pack_padded_sequence(x, lengths, enforce_sorted=False))
        return pad_packed_sequence(y)[0], state


def in_plain_torch(network):
    plain = copy.deepcopy(network)
    for module in list(plain.modules()):
        if isinstance(module, Dense):
            module.__class__ = nn.Linear
    for block in (*plain.encoder, *plain.decoder):
        block.recurrent = TorchLSTM(block.recurrent)
    plain._drop = lambda x: F.dropout(x, plain.architecture.dropout, plain.training)
    plain.embed = lambda table, ids: plain._drop(F.embedding(ids, table) * table.shape[1] ** 0.5)
    plain.logits = lambda features: F.linear(features, plain.output_weight, plain.bias)
    return plain


@torch.inference_mode()
def plain_search(network, sources, banned, batch_size):
    """Finished sentences leave the batch, and the beams of a sentence share its memory."""
    results = [None] * len(sources)
    for batch in by_length(list(map(len, sources)), batch_size):
        ids, lengths = padded([sources[place] for place in batch])
        memory, state, places = network.encode(ids, lengths), None, torch.tensor(batch)
        limits = torch.tensor(list(map(network.architecture.output_limit, lengths.tolist())))
        history, totals = torch.full((len(batch), 1), END), torch.zeros(len(batch), 1)
        best, ended = torch.full((len(batch),), -torch.inf), torch.zeros(len(batch))
        while len(places):
            length, beams = history.shape[1], totals.shape[1]
            features, state = network.decode(history[None, :, -1], memory, state)
            scores = network.logits(features[0]).log_softmax(-1)
            scores[:, banned] = -torch.inf
            endings = totals + scores[:, END].view_as(totals)
            scores[:, END] = -torch.inf
            totals, chosen = scores.add_(totals.view(-1, 1)).view(len(places), -1).topk(BEAM)
            counted = endings >= torch.cat([totals, endings], 1).topk(BEAM).values[:, -1:]
            ended += counted.sum(1)
            top, beam = (
                endings.where(counted | (limits <= length)[:, None], -torch.inf) / length**PENALTY
            ).max(1)
            for row in (top > best).nonzero()[:, 0].tolist():
                results[places[row]] = history[row * beams + beam[row], 1:].tolist()
            best = best.maximum(top)
            done = (totals[:, 0] / limits**PENALTY <= best) | (
                (totals[:, 0] / length**PENALTY <= best) & (ended >= BEAM)
            )
            going = (~done & (limits > length)).nonzero()[:, 0]
            rows = (chosen[going] // scores.shape[1] + beams * going[:, None]).flatten()
            history = torch.cat([history[rows], (chosen[going] % scores.shape[1]).view(-1, 1)], 1)
            state = tuple(tuple(part.index_select(1, rows) for part in block) for block in state)
            if len(going) < len(places):
                memory = memory.select(going)
            places, limits, totals, best, ended = (
                each[going] for each in (places, limits, totals, best, ended)
            )
    return results


def in_turns(jobs, rounds):
    """The median seconds of each job, after a round that is not counted."""
    seconds = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


def report(title, amount, unit, seconds):
    for name, value in seconds.items():
        print(f"{title:<10}{name:<24}{amount / value:>9,.0f} {unit}/s{value / seconds['Gatewright']:>7.2f}x")


def time_search(model, corpus, rounds):
    sources, banned, plain = (
        corpus.valid.sources,
        model.target_tokenizer.unwritable,
        in_plain_torch(model.network),
    )
    found = {}
    jobs = {"Gatewright": lambda: found.update(ours=model.search(sources, BeamSettings(BEAM, 1, PENALTY)))}
    for size in (64, 128):
        jobs[f"PyTorch, {size} a batch"] = lambda size=size: found.update(
            theirs=plain_search(plain.eval(), sources, torch.tensor(banned), size)
        )
    report("beam 5", len(sources), "sentences", in_turns(jobs, rounds))
    same = sum(ours[0].tokens == theirs for ours, theirs in zip(found["ours"], found["theirs"], strict=True))
    print(f"{same:,} of {len(sources):,} translations are identical")


def time_training(model, corpus, batch, steps, rounds):
    shape = vars(model.network.architecture)
    given = {field.name: shape[field.name] for field in fields(TranslationSettings) if field.name in shape}
    settings = translation.choose_settings(given | {"batch": batch, "steps": steps}, corpus)
    task = translation.new_task(settings, model.cell, corpus)
    task.network.load_state_dict(model.network.state_dict())
    peer = copy.copy(task)
    peer.network = plain = in_plain_torch(task.network.train())
    ours = Optimizer(dict(task.network.named_parameters()), settings)
    theirs = torch.optim.AdamW(plain.parameters(), RATE, fused=True)

    def gatewright():
        for step in range(steps):
            task.loss(step)[0].backward()
            ours.step(RATE)

    def pytorch():
        for step in range(steps):
            features, targets = peer.features(corpus.train.take(task.batches[step]))
            F.cross_entropy(
                plain.logits(features), targets, label_smoothing=settings.label_smoothing
            ).backward()
            nn.utils.clip_grad_norm_(plain.parameters(), settings.clip)
            theirs.step()
            theirs.zero_grad()

    tokens = sum(corpus.train.take(task.batches[step]).tokens for step in range(steps))
    report("training", tokens, "tokens", in_turns({"Gatewright": gatewright, "PyTorch": pytorch}, rounds))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model = gw.load(arguments.model)
    tokenizers = model.source_tokenizer, model.target_tokenizer
    corpus = translation.prepare(*read_pair_corpus("multi30k"), {}, tokenizers)
    print(f"{model}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    time_training(model, corpus, arguments.batch, arguments.steps, arguments.rounds)
    time_search(model, corpus, arguments.rounds)


if __name__ == "__main__":
    main()
