"""What a scenario hands to the report."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Turn:
    """The measures of one contender in one round."""

    requests: int
    cpu_us: float | None  # For one request. None where no proxy is in the path.
    per_second: float
    p50_ms: float
    p99_ms: float
    peak_mib: float | None


@dataclass(frozen=True)
class Figure:
    """A measured value, and its target."""

    what: str
    value: float
    unit: str
    target: float | None = None  # An upper bound.
    detail: str = ""

    @property
    def is_ratio(self) -> bool:
        return self.unit == "×"

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        # Ratios are "at most" their target; sizes are "under" theirs.
        met = self.value <= self.target if self.is_ratio else self.value < self.target
        return "met" if met else "missed"


@dataclass
class Result:
    """What one scenario measured, or why it could not."""

    title: str
    figures: list[Figure] = field(default_factory=list)
    turns: dict[str, list[Turn]] = field(default_factory=dict)
    error: str = ""


def median(turns: Sequence[Turn], measure: str) -> float:
    return float(statistics.median(getattr(turn, measure) for turn in turns))


def compare(what: str, ours: Sequence[Turn], theirs: Sequence[Turn], measure: str, target: float | None) -> Figure:
    """The ratio of two medians, with the range of the rounds' own ratios to show how far to trust it."""
    rounds = [getattr(one, measure) / getattr(other, measure) for one, other in zip(ours, theirs)]
    ratio = median(ours, measure) / median(theirs, measure)
    return Figure(what, ratio, "×", target, f"rounds: {min(rounds):.2f} to {max(rounds):.2f}")
