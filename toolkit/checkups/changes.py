"""What a new build broke or mended, from the check-ups before and after."""

from typing import Any

from ..core import InputError
from .findings import Fault
from .result import Checkup, Report, as_checkup


class CheckupDiff(Report):
    """What `diff` returns for two check-ups.

    Attributes:
        broke, mended: The areas with a new fault, and those whose fault was tested again and is gone.
        passed: Whether nothing broke, and all that was tested before was tested again.
        faults: The new faults.
    """

    def __init__(self, old: Checkup, new: Checkup) -> None:
        self.faults = _only_in(new, old)
        mended = [each for each in _only_in(old, new) if _was_tested(each, new)]
        before, after = ({row["area"]: row for row in each._rows} for each in (old, new))
        self.broke, self.mended = (list(dict.fromkeys(each.area for each in some)) for some in (self.faults, mended))
        self._rows, self._lost = [], list[str]()
        for area in {**before, **after}:
            was, now = (side[area]["outcome"] if area in side else "untested" for side in (before, after))
            changed = [f"New: {each.summary}." for each in self.faults if each.area == area]
            changed += [f"Gone: {each.summary}." for each in mended if each.area == area]
            evidence = after[area]["evidence"] if area in after else "It was not run."
            self._rows.append({"area": area, "old": was, "new": now, "evidence": " ".join(changed) or evidence})
            self._lost += [area] if now == "untested" != was else []
        blocker = "" if new.faults and not new._found["stopped"] else new._blocker
        self.passed: bool = not (self.faults or self._lost or blocker)
        sentences = [
            f"{'Broke' if _was_tested(fault, old) else 'Not tested before,'} {area}: {fault.summary}."
            for area, (fault, *_) in self._faults_by_area().items()
        ]
        sentences += [f"Mended {', '.join(self.mended)}."] if self.mended else []
        sentences = sentences or ["No new fault."]
        still = dict.fromkeys(each.area for each in new.faults if each.area not in self.broke)
        sentences += [f"Still at fault: {', '.join(still)}."] if still else []
        sentences += [f"No longer tested: {', '.join(self._lost)}."] if self._lost else []
        self.headline = " ".join([*sentences, blocker]).strip()
        self._about = [f"Old: {old._about[-1]}", f"New: {new._about[-1]}"]

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as plain values that strict JSON can hold."""
        names = ("headline", "passed", "broke", "mended")
        return {name: getattr(self, name) for name in names} | {"untested": self._lost, "areas": list(self._rows)}


def diff_checkups(old: object, new: object) -> CheckupDiff | None:
    """Return the diff of two check-ups or their stores, or None if neither is a check-up."""
    first, second = as_checkup(old), as_checkup(new)
    if first is None and second is None:
        return None
    if first is None or second is None:
        raise InputError("A check-up can only be compared with another check-up. Pass the stores of two.")
    if first.path.resolve() == second.path.resolve():
        raise InputError(f"Both check-ups are in {first.path}. Give the new build's a store of its own.")
    return CheckupDiff(first, second)


def _only_in(one: Checkup, other: Checkup) -> list[Fault]:
    return [fault for fault in one.faults if fault.check not in {each.check for each in other.faults}]


def _was_tested(fault: Fault, checkup: Checkup) -> bool:
    """Return whether a check-up ran the check that brought a fault to light."""
    return any(
        each["check"] == fault.repro["source"] and each["outcome"] != "untested" for each in checkup._found["checks"]
    )
