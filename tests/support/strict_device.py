"""Makes CPU tensors as strict as CUDA ones, so that a machine without a card finds what would fail on one.

On the CPU, torch lets NumPy arrays mix with tensors, and a tensor made without `device=` lands in the right
place by luck.
"""

from contextlib import contextmanager

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.overrides import TorchFunctionMode

_CONVERTERS = {"as_tensor", "asarray", "tensor"}
_FACTORIES = {"arange", "empty", "eye", "full", "linspace", "ones", "rand", "randn", "zeros"}
_TAKE_ARRAYS = {"__getitem__", "__setitem__", "new_tensor", *_CONVERTERS}


class _Strict(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        assert name not in ("__array__", "__array_wrap__"), "a tensor was handed to NumPy"
        if name not in _TAKE_ARRAYS:
            assert not any(isinstance(arg, np.ndarray) for arg in args), f"{name} mixes NumPy with torch"
        if name in _FACTORIES or (name in _CONVERTERS and not isinstance(args[0], torch.Tensor)):
            assert kwargs.get("device") is not None, f"torch.{name} was given no device"
        self.waits += name in ("__bool__", "__float__", "__int__", "cpu", "item", "tolist")
        return function(*args, **kwargs)


@contextmanager
def strict_device():
    """Gives an object whose `waits` counts the values that the host asked a device for."""
    with threadpool_limits(1), _Strict() as mode:  # a mode holds for its own thread only
        yield mode
