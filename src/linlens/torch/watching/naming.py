"""From the names that a user gives to axes with roles. The roles are the intent that is checked."""

from __future__ import annotations

from collections.abc import Sequence

from linlens.errors import InputError
from linlens.torch.watching.axes import ROWS, Axes, AxisFactor, Role, Shape, all_unknown, having

_WORDS: dict[Role, str] = {
    "example": "batch example sample row item sentence image b n",
    "token": "token time step sequence seq position word frame patch length t l s",
    "grid": "height width depth grid h w",
    "coordinate": "feature coordinate channel embedding hidden dim dimension class logit d e c f k",
    "other": "other head layer choice",
}
_ROLES: dict[str, Role] = {word: role for role, words in _WORDS.items() for word in words.split()}


def named_axes(names: str | Sequence[str], shape: Shape) -> Axes:
    """`names` is "batch token feature" or a list; "residue=token" gives a name another's role."""
    words = names.replace(",", " ").split() if isinstance(names, str) else names
    if not isinstance(words, Sequence) or not all(isinstance(word, str) for word in words):
        raise InputError(f'Axis names must be text, such as "batch token feature"; got {names!r}.')
    if len(words) != len(shape):
        raise InputError(
            f"Got {len(words)} axis names ({' '.join(words)}) for a tensor of shape {list(shape)}. "
            f"Give one name for each of its {len(shape)} axes."
        )
    axes = tuple((_factor(word, size),) for word, size in zip(words, shape, strict=True))
    if len({axis[0].name for axis in axes}) < len(axes):
        raise InputError(f"The axis names ({' '.join(words)}) repeat. Give each axis a name of its own.")
    return axes


def label_axes(shape: Shape, inputs: Axes) -> Axes:
    """Labels take the input's row axes if they have that shape, else its example axis if that comes first."""
    for factors in (having(inputs, *ROWS), having(inputs, "example")):
        if factors and tuple(factor.size for factor in factors) == shape[: len(factors)]:
            return (*((factor,) for factor in factors), *all_unknown(shape[len(factors) :]))
    return all_unknown(shape)


def _factor(word: str, size: int) -> AxisFactor:
    name, _, like = word.partition("=")
    key = (like or name).lower()
    for singular in (key, key.removesuffix("s"), key.removesuffix("es")):
        if name and singular in _ROLES:
            return AxisFactor(name, size, _ROLES[singular])
    raise InputError(
        f"The axis name {word!r} does not say what the axis holds. Use batch, token, height, width or "
        f'feature, or keep your name and add its kind: "{name}=token", "{name}=feature", "{name}=other".'
    )
