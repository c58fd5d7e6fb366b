"""Which class of an export is which class of the records."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tfprep.diagnostics import warn
from tfprep.diagnostics.reports import ScoreWarning
from tfprep.errors import DataError, counted, some_of
from tfprep.schema.labels import Classes, Label

if TYPE_CHECKING:
    from tfprep.dataset.profile import Profile

_PLACEHOLDERS = ("background", "bg", "n/a", "none", "unlabeled", "unlabelled", "void", "")


def is_placeholder(name: str) -> bool:
    """Return whether a name only holds the place of an id, as `__background__` and `N/A` do."""
    return name.strip("_? ").lower() in _PLACEHOLDERS


def real_names(names: Iterable[str]) -> set[str]:
    """Return the names that say what a class is, which digits and placeholders do not."""
    return {name for name in names if not name.isdecimal() and not is_placeholder(name)}


def mostly_differ(names: Iterable[str], others: Iterable[str]) -> bool:
    """Return whether most names of the shorter list are absent from the longer. A subset never differs."""
    one, other = real_names(names), real_names(others)
    return 2 * len(one & other) < min(len(one), len(other))


class ClassMatch:
    """Gives a label and an answer of the same class one name to be counted under.

    Classes are matched by name, unless one side has none or the user asks for ids.
    """

    def __init__(self, exported: Classes, profile: "Profile", *, by_id: bool) -> None:
        """Raises `DataError` if the names mostly differ, and `by_id` is not set."""
        self.exported = exported
        self._stored = profile.classes
        stored_names = profile.classes.names or _spelled_names(profile)
        if not by_id and mostly_differ(exported.names, stored_names):
            raise DataError(
                f"The export's classes are {some_of(exported.names, 3)}, and those of {profile.data.name} "
                f"are {some_of(stored_names, 3)}. If each id means the same class in both, add --match-ids."
            )
        # A name of digits, such as a year, is a real name unless it only repeats the class's id.
        named = {label.name for label in exported.by_name().values() if label.name != str(label.id)}
        shared = {name for name in named.intersection(stored_names) if not is_placeholder(name)}
        self._by_name = bool(shared) and not by_id
        lacking = sorted(real_names(stored_names).difference(exported.names))
        if self._by_name and lacking:
            count = counted(len(lacking), "class", "classes")
            warn(
                ScoreWarning.EXPORT_LACKS_CLASSES,
                count=count,
                data=profile.data.name,
                names=some_of(lacking, 3),
            )

    def label_name(self, label: Label) -> str:
        """Return the name under which a record's label is counted."""
        if self._by_name or label.id is None:
            return label.name
        return self._name_by_id(label.id)

    def answer_name(self, number: int) -> str:
        """Return the name under which an id that the export gave is counted."""
        if self._by_name:
            return self.exported.name(number) or str(number)
        return self._name_by_id(number)

    def in_order(self, names: set[str]) -> list[str]:
        """Sort names as the records list them, and then as the export does."""
        known = dict.fromkeys((*self._stored.names, *self.exported.names))
        listed = [name for name in known if name in names]
        return listed + sorted(names - known.keys())

    def _name_by_id(self, number: int) -> str:
        return (self._stored or self.exported).name(number) or str(number)


def _spelled_names(profile: "Profile") -> Sequence[str]:
    """Return the class names that the first records spell out."""
    from tfprep.dataset.sample import sampled_names

    spells_names = profile.roles.label_text or profile.roles.box_texts
    return sampled_names(profile) if spells_names else ()
