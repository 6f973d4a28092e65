"""Heads, pooling and instruments for PyTorch models. Needs the `torch` extra."""

from linlens.errors import MissingExtraError

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise MissingExtraError.naming("torch", "linlens.torch") from error

from linlens.geometry.attention import AttentionPool, Pool
from linlens.models.capture import capture
from linlens.torch.editing import editing
from linlens.torch.heads import LinearSVMHead, svm_objective, to_linear
from linlens.torch.monitoring import monitoring
from linlens.torch.watching import watch

__all__ = [
    "AttentionPool",
    "LinearSVMHead",
    "Pool",
    "capture",
    "editing",
    "monitoring",
    "svm_objective",
    "to_linear",
    "watch",
]
