"""BERTScore against the bert-score package, on the same model and CPU.

    python benchmarks/bertscore.py --model roberta-large --pairs 200

Both sides are timed from the call to the scores: loading the model counts, importing does not. The texts
are Multi30k's English test captions, all different, which leaves nothing to gain from repeats.
"""

import argparse
import statistics
import time

import bert_score
import torch
import transformers

import gatewright as gw
from gatewright.text import dataset_pairs, read_lines


def restore_leading_space():
    """Under transformers 5, bert-score loses the space that RoBERTa needs before a text."""

    def encode(tokenizer, text):
        return tokenizer.encode(" " * isinstance(tokenizer, transformers.RobertaTokenizer) + text.strip())

    bert_score.utils.sent_encode = encode


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="roberta-large")
    parser.add_argument("--pairs", type=int, default=200, help="at most 500")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=64, help="bert-score's batch size")
    parser.add_argument("--no-onednn", action="store_true", help="use torch's own products on both sides")
    arguments = parser.parse_args()
    torch.backends.mkldnn.enabled = not arguments.no_onednn
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    restore_leading_space()
    lines = list(dict.fromkeys(read_lines(dataset_pairs("multi30k:test")[0])))[: 2 * arguments.pairs]

    def ours(*texts):
        results = gw.score(*texts, "bertscore", bertscore_model=arguments.model, device="cpu")
        return torch.tensor(results["bertscore"].lines)

    def theirs(*texts):
        return bert_score.score(*texts, arguments.model, batch_size=arguments.batch, device="cpu")[2]

    seconds, scores = {ours: [], theirs: []}, {}
    for job in seconds:
        job(lines[:1], lines[1:2])
    for _ in range(arguments.runs):
        for job, times in seconds.items():
            start = time.perf_counter()
            scores[job] = job(lines[::2], lines[1::2])
            times.append(time.perf_counter() - start)
    mine, peer = (statistics.median(times) for times in seconds.values())
    difference = (scores[ours] - scores[theirs]).abs().max()
    print(f"{arguments.model}, {len(lines) // 2} pairs, {torch.get_num_threads()} threads")
    print(f"Gatewright {mine:.2f} s, bert-score {peer:.2f} s: {peer / mine:.2f}x")
    print(f"Largest difference in F1: {difference:.1e}")


if __name__ == "__main__":
    main()
