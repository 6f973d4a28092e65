"""linlens beside torch.optim.LBFGS and a tuned Adam probe on one GPU, to within 1e-4 of the optimum.

    python benchmarks/gpu.py [DATA]                              # needs about 40 GB on the card
    python benchmarks/gpu.py [DATA] --device cpu --shrink 100    # only to see that it runs

The features are generated on the device, with a decaying spectrum and an offset. The peers get them centred,
which a free intercept allows. Their objective is checked in float64 with the clock stopped, and their
settings are tuned first, untimed. With DATA, the table of forward_speed.py follows, on five times its inputs.
"""

import argparse
import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from harness.machine import describe, duration, markdown
from harness.peers import linlens_estimator
from torch.nn.functional import cross_entropy, relu, softplus

GAP, C = 1e-4, 0.01
WORKLOADS = [  # rows, features, classes, loss
    (1_000_000, 4096, 2, "logistic"),
    (1_000_000, 4096, 2, "hinge"),
    (1_281_167, 1024, 1000, "logistic"),
]
ROWS_AT_A_TIME = 1 << 16
FORWARD_SCALE = 5
ADAM_RATES = (1e-3, 3e-3, 1e-2, 3e-2, 1e-1)
ADAM_BATCH, ADAM_TUNING_EPOCHS, ADAM_EPOCHS = 8192, 3, 30


@dataclass(frozen=True)
class Problem:
    X: torch.Tensor
    y: torch.Tensor
    loss: str
    outputs: int

    def start(self):
        shapes = (self.outputs, self.X.shape[1]), (self.outputs,)
        return [torch.zeros(shape, device=self.X.device, requires_grad=True) for shape in shapes]

    def summed_loss(self, W, b, rows):
        scores, y = self.X[rows].to(W.dtype) @ W.T + b, self.y[rows]
        if self.outputs > 1:
            return cross_entropy(scores, y, reduction="sum")
        margins = scores[:, 0] * (2 * y - 1)
        return (softplus(-margins) if self.loss == "logistic" else relu(1 - margins)).sum()

    @torch.no_grad()
    def objective(self, W, b):
        W, b = W.double(), b.double()
        total = sum(self.summed_loss(W, b, rows) for rows in spans(len(self.y), ROWS_AT_A_TIME))
        return float(0.5 * W.square().sum() + C * total)


def spans(n_rows, size):
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def generate(n_rows, n_features, n_classes, loss, device):
    """Rows scatter around their class's mean; variance falls as 1 / rank, along random directions."""
    torch.manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(n_features, n_features, device=device))[0]
    mixing = torch.arange(1, n_features + 1, device=device)[:, None] ** -0.5 * rotation
    separation = 2 if n_classes == 2 else 4.5
    means = torch.randn(n_classes, n_features, device=device) * separation / n_features**0.5
    offset = torch.randn(n_features, device=device)
    X, y = torch.empty(n_rows, n_features, device=device), torch.arange(n_rows, device=device) % n_classes
    for rows in spans(n_rows, ROWS_AT_A_TIME):
        X[rows] = (torch.randn_like(X[rows]) + means[y[rows]]) @ mixing + offset
    return Problem(X, y, loss, 1 if n_classes == 2 else n_classes)


def timed(action, device):
    def now():
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start, result = now(), action()
    return now() - start, result


def lbfgs_steps(problem, history):
    W, b = problem.start()
    optimiser = torch.optim.LBFGS(
        [W, b],
        max_iter=10,
        max_eval=100,
        history_size=history,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )

    def closure():
        optimiser.zero_grad()
        value = (0.5 * W.square().sum() / C + problem.summed_loss(W, b, slice(None))) / len(problem.y)
        value.backward()
        return value

    while True:
        optimiser.step(closure)
        yield W, b


def adam_epochs(problem, rate, epochs):
    W, b = problem.start()
    n_rows = len(problem.y)
    batches = spans(n_rows, ADAM_BATCH)
    optimiser = torch.optim.Adam([W, b], rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * len(batches))
    for _ in range(epochs):
        for rows in batches:
            optimiser.zero_grad()
            mean_loss = problem.summed_loss(W, b, rows) / len(problem.y[rows])
            (mean_loss + 0.5 * W.square().sum() / (C * n_rows)).backward()
            optimiser.step()
            schedule.step()
        yield W, b


def race(problem, steps, optimum, cap):
    """Seconds and relative excess when the steps arrive, stall, end or reach the cap."""
    seconds, errors = 0.0, []
    while seconds < cap:
        elapsed, weights = timed(lambda: next(steps, None), problem.X.device)
        if weights is None:
            break
        seconds += elapsed
        errors.append(problem.objective(*weights) / optimum - 1)
        if errors[-1] <= GAP or errors[-3:] == [errors[-1]] * 3:
            break
    return seconds, min(errors)


def best_race(races):
    """The fastest of those that arrived, or else the nearest."""
    return min(races, key=lambda result: (max(result[1], GAP), result[0]))


def floor_seconds(X, work):
    """Memory or arithmetic, whichever binds the products, and then the Gram matrices."""
    part = X[:ROWS_AT_A_TIME]
    one_pass = min(timed(lambda: X @ X[0], X.device)[0] for _ in range(5))
    rate = 2 * part.numel() * X.shape[1] / min(timed(lambda: part.T @ part, X.device)[0] for _ in range(5))
    return max(work.passes * one_pass, work.product_flops / rate) + work.gram_flops / rate


def measure(problem, cap):
    X, labels = problem.X, problem.y.cpu().numpy()
    estimator = linlens_estimator(problem.loss, C, tol=GAP)
    ours = sorted(timed(lambda: estimator.fit(X, labels), X.device)[0] for _ in range(3))[1]
    weights = (torch.tensor(values, device=X.device) for values in (estimator.coef_, estimator.intercept_))
    reached, floor = problem.objective(*weights), floor_seconds(X, estimator.work_)
    optimum = linlens_estimator(problem.loss, C, tol=GAP / 100).fit(X, labels).certificate_.dual
    if estimator.certificate_.status != "certified" or reached > optimum * (1 + GAP):
        raise SystemExit(f"linlens reached {reached} against {optimum}: {estimator.certificate_}")
    X -= X.mean(0)
    lbfgs = best_race(race(problem, lbfgs_steps(problem, history), optimum, cap) for history in (10, 100))
    trials = {r: race(problem, adam_epochs(problem, r, ADAM_TUNING_EPOCHS), optimum, cap) for r in ADAM_RATES}
    rate = min(trials, key=lambda r: trials[r][1])
    adam = best_race([trials[rate], race(problem, adam_epochs(problem, rate, ADAM_EPOCHS), optimum, cap)])
    peers = itertools.chain(*(peer_cells(*result, ours) for result in (lbfgs, adam)))
    return [duration(ours), f"{estimator.work_.passes:.1f}", duration(floor), *peers]


def peer_cells(seconds, error, ours):
    if error <= GAP:
        return duration(seconds), f"{seconds / ours:.3g}x"
    return f"{error:.1g} above after {duration(seconds)}", f"at least {seconds / ours:.3g}x"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide rows, features and classes by this")
    parser.add_argument("--cap", type=float, default=30, help="seconds that one run of a peer may take")
    args = parser.parse_args()
    on_gpu = args.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        raise SystemExit("There is no CUDA device. To try the script: --device cpu --shrink 100")
    lines = []
    for *sizes, loss in WORKLOADS:
        n_rows, n_features, n_classes = (max(size // args.shrink, 2) for size in sizes)
        cells = measure(generate(n_rows, n_features, n_classes, loss, args.device), args.cap)
        lines.append([f"{n_rows:,} x {n_features:,}, {n_classes} classes, {loss}", *cells])
    print(f"{torch.cuda.get_device_name(args.device) if on_gpu else 'No GPU'}; {describe('torch')}.\n")
    print(markdown(["workload", "linlens", "passes", "floor", "LBFGS", "ratio", "Adam", "ratio"], lines))
    if args.data:
        import forward_speed  # it needs transformers and sentence-transformers

        forward = {"device": str(args.device), "scale": FORWARD_SCALE / args.shrink, "onnx_python": None}
        forward_speed.print_table(
            forward_speed.WORKLOADS.values(), argparse.Namespace(data=args.data, **forward)
        )


if __name__ == "__main__":
    main()
