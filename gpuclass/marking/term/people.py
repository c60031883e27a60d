"""Which of the names on submissions are one student, and which row of the roster. What is doubtful is reported."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from ...roster import Student

COPY = re.compile(r" ?\(\d+\)$")  # what a browser adds to a second download
MOODLE = re.compile(r"_(\d+)_assignsubmission_.+$")  # its number changes with each assignment
TEST_STUDENT = re.compile(r"(?i)(studenttest|teststudent)_\d+")  # whom Canvas adds for its Student View
FROM_CANVAS = re.compile(r"(.+)_(\d+)")
ENDING = re.compile(r"(?i)\.(zip|ipynb)$")  # the first release kept it, when two submissions had one name


@dataclass(eq=False)
class Person:
    name: str
    names: list[str] = field(default_factory=list)  # on their submissions
    listed: Student | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def full_name(self) -> str:
        return (self.listed and self.listed.name) or MOODLE.sub("", self.name)


def _words(name: str) -> list[str]:
    """Without accents, case or punctuation."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if unicodedata.category(c) != "Mn")
    return re.findall(r"[^\W_]+", plain.casefold())


def _in_any_order(name: str) -> set[str]:
    """A family name may come first or last, and Canvas joins them up."""
    words = _words(name)
    return {"".join(words[turn:] + words[:turn]) for turn in range(len(words))}


class People:
    def __init__(
        self, folders: Mapping[str, set[str]], roster: Sequence[Student], same: Mapping[str, str], is_from_canvas: bool
    ) -> None:
        """`folders` has each name, and the folders of submissions in which it came."""
        self._same = {name.casefold(): other for name, other in same.items()}
        self._is_from_canvas, self._listed = is_from_canvas, [Person(s.user, listed=s) for s in roster]
        self._by_id, self._by_name = defaultdict[str, list[Person]](list), defaultdict[str, list[Person]](list)
        for person, student in zip(self._listed, roster, strict=True):
            ids = [
                student.cells.get(kind, "").casefold() for kind in ("username", "email", "id", "canvas_id", "sis_id")
            ]
            for key in {student.user, student.email.partition("@")[0], *ids} - {""}:
                self._by_id[key].append(person)
            for key in _in_any_order(student.name):
                self._by_name[key].append(person)

        in_moodle = {
            (MOODLE.sub("", name).casefold(), folder, parts[1])
            for name in folders
            if (parts := MOODLE.search(name))
            for folder in folders[name]
        }
        numbers = Counter((name, folder) for name, folder, _ in in_moodle)
        self._namesakes = {name for (name, _), count in numbers.items() if count > 1}
        names = sorted(folders, key=lambda name: (len(name), name))  # so that the plainest names the student
        names = [name for name in names if not (is_from_canvas and TEST_STUDENT.fullmatch(name))]
        self._plain = {ENDING.sub("", name).casefold() for name in names}
        self._unlisted: dict[str, Person] = {}
        for name in names:
            person = self.find(name) or self._unlisted.setdefault(self._key(name), Person(self._meant(name)))
            person.names.append(name)
        self.everyone = sorted([*self._listed, *self._unlisted.values()], key=lambda person: person.name)
        self.doubts = [*self._not_on_the_roster(), *self._alike()]

    def _meant(self, name: str) -> str:
        return self._same.get(name.casefold()) or ENDING.sub("", name)

    def _key(self, name: str) -> str:
        key = self._meant(name).casefold().strip()
        if self._is_from_canvas and not key.startswith("anon_") and (parts := FROM_CANVAS.fullmatch(key)):
            return f"/{parts[2]}"  # a name can change during a term
        if MOODLE.search(key):
            student = MOODLE.sub("", key)
            return MOODLE.sub(r"/\1", key) if student in self._namesakes else student
        # kim (1) is kim's second try. But lab (1) and lab (2), with no lab, are more likely two students.
        original = COPY.sub("", key)
        return original if original in self._plain or self._on_the_roster(original) else key

    def _on_the_roster(self, name: str) -> list[Person]:
        name = MOODLE.sub("", name).casefold()
        if self._is_from_canvas and name not in self._by_id and (parts := FROM_CANVAS.fullmatch(name)):
            return self._by_id.get(parts[2]) or self._by_name.get("".join(_words(parts[1])), [])
        if found := self._by_id.get(name) or self._by_name.get("".join(_words(name))):
            return found
        numbers = re.findall(r"\d{5,}", name)  # as in 20240001-Name
        return list({person: None for number in numbers for person in self._by_id.get(number, ())})

    def find(self, name: str) -> Person | None:
        meant = self._meant(name)
        fits = self._on_the_roster(meant) or self._on_the_roster(COPY.sub("", meant))
        return fits[0] if len(fits) == 1 else self._unlisted.get(self._key(name))

    def _not_on_the_roster(self) -> Iterable[str]:
        for person in self._unlisted.values() if self._listed else ():
            fits = " and ".join(other.name for other in self._on_the_roster(person.name))
            person.notes.append(f"fits {fits} on the roster" if fits else "not on the roster")
            yield f"{person.name}: {person.notes[-1]}"

    def _alike(self) -> Iterable[str]:
        def words(name: str) -> list[str]:
            return _words(MOODLE.sub("", COPY.sub("", name)))

        spelt = {person: words(person.name) for person in self.everyone}
        for one, other in combinations(self.everyone, 2):
            short, long = sorted((spelt[one], spelt[other]), key=len)
            is_alike = short and (long[: len(short)] == short or "".join(long) == "".join(short))
            if is_alike and not (one.listed and other.listed):
                one.notes.append(f"may be the same student as {other.name}")
                other.notes.append(f"may be the same student as {one.name}")
                yield f"{one.name}: {one.notes[-1]}"
