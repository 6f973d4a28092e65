"""Which pairs hold and which do not, in plain words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from linlens.records.text import first_few
from linlens.records.transfer import Pair, TransferVerdict

_LIMITS = (
    "To transfer is to keep over half of the lead over chance that a set's own probe has, and to beat random "
    "directions. It says nothing of sets unlike these, which may share a cue that others lack."
)


def verdict_of(
    pairs: Sequence[Pair], left_out: Mapping[str, Pair], unread: Sequence[str], metric: str
) -> TransferVerdict:
    """`unread` names the sets whose own probe does not beat chance."""
    across = [pair for pair in pairs if pair.trained_on != pair.tested_on]

    def having(*outcomes: str) -> list[Pair]:
        return [pair for pair in across if pair.outcome in outcomes]

    def named(pair: Pair) -> str:
        figures = f"{pair.score:.3f}"
        if pair.outcome == "threshold_moved":
            figures = f"{pair.decisions:.3f}, and {pair.recentred:.3f} once it is set anew"
        return f"{pair.trained_on} to {pair.tested_on} ({figures})"

    name, decisions = ("R^2", "R^2") if metric == "r2" else ("AUROC", "balanced accuracy")
    meanings = {
        "reversed": f"The direction is reversed, which no threshold mends, by {name} from",
        "fails": f"Less than half of the lead is kept, by {name} from",
        "threshold_moved": f"The direction holds and only the threshold has moved, by {decisions} from",
        "cannot_tell": f"The rows cannot tell, by {name} from",
    }
    evidence = [
        f"{said} {first_few(having(code), 4, named)}." for code, said in meanings.items() if having(code)
    ]
    if unread:
        evidence.append(f"Its own probe does not beat chance in {first_few(unread)}.")
    held = sum(pair.outcome in ("transfers", "threshold_moved") for pair in left_out.values())
    evidence.append(f"Trained on all the other sets, it holds on {held} of the {len(left_out)}.")
    total, limits = f"of the {len(across)} pairs", _LIMITS
    if failed := having("fails", "reversed"):
        turned = f", and is reversed in {len(having('reversed'))} of them" * bool(having("reversed"))
        headline = f"The probe does not transfer: it fails in {len(failed)} {total}{turned}."
        return TransferVerdict("fails", headline, " ".join(evidence), limits)
    if open_pairs := having("cannot_tell"):
        headline = f"These rows cannot tell whether the probe transfers in {len(open_pairs)} {total}."
        return TransferVerdict("cannot_tell", headline, " ".join(evidence), limits)
    moved = having("threshold_moved")
    but = f", but its threshold must be set anew in {len(moved)} {total}" * bool(moved)
    lowest = min(across, key=lambda pair: pair.score)
    evidence.insert(
        0, f"The lowest {name} is {lowest.score:.3f}, from {lowest.trained_on} to {lowest.tested_on}."
    )
    return TransferVerdict(
        "transfers", f"The direction transfers between all the sets{but}.", " ".join(evidence), limits
    )
