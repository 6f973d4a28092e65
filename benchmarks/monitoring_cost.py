"""What `monitoring` adds to the time of `generate`, with a new block and a stopping criterion for each call.

    python benchmarks/monitoring_cost.py DATA_FOLDER [--model NAME]

Calls with and without the monitor take turns. The threshold is out of reach, so both write as many tokens.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from intervention_tables import LANGUAGE_MODEL, short_reviews
from transformers import AutoModelForCausalLM, AutoTokenizer

import linlens
from linlens.torch import monitoring


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default=LANGUAGE_MODEL)
    parser.add_argument("--turns", type=int, default=15)
    args = parser.parse_args()
    texts, y = short_reviews(args.data, "train", 100)
    probe = linlens.sweep(args.model, texts, y, layers=[3], pools=["mean"]).model
    probe.estimator_.threshold_ = 1e9
    model = AutoModelForCausalLM.from_pretrained(args.model)
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token

    def seconds(options, monitored):
        start = time.perf_counter()
        if monitored:
            with monitoring(model, probe) as monitor:
                model.generate(**options, stopping_criteria=monitor.stop)
        else:
            model.generate(**options)
        return time.perf_counter() - start

    for size in (1, 8):
        options = {**tokenizer(texts[:size], padding=True, return_tensors="pt"), "do_sample": False}
        options |= {"min_new_tokens": 48, "max_new_tokens": 48, "pad_token_id": tokenizer.pad_token_id}
        times = np.array([[seconds(options, each) for each in (False, True)] for _ in range(args.turns + 1)])
        added = 100 * (times[:, 1] / times[:, 0] - 1)
        low, median, high = np.percentile(added[1:], [25, 50, 75])
        print(
            f"batch of {size}: {np.median(times[:, 0]):.2f} s, and {median:.1f}% more (quartiles {low:.1f} "
            f"and {high:.1f}); the first block {1000 * (times[0, 1] - np.median(times[:, 1])):.0f} ms more"
        )


if __name__ == "__main__":
    main()
