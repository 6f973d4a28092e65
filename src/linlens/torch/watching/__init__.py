"""A ledger of what a forward pass does to each named axis.

`watcher` sees each PyTorch call and `recorder` files it: `axis_propagation` carries the axes from its inputs
to its outputs, `actions` says what it did, and `axis_errors` says whether that was meant.
"""

from linlens.torch.watching.watcher import Watch, watch

__all__ = ["Watch", "watch"]
