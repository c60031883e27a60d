"""In the grader: makes a recording into an answer again, which the ordinary checker can judge."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ...core import CompileError, Kernel, SimArray, Simulated, current, note, unwrapped
from ...cublas import ROUTINES, Handle
from ...exercises import Answer, ArrayExercise, Described, Exercise
from ...sim import Argument, Finding, Geometry, Label, Program, Run, Site, parse
from .encoding import ERRORS, decode, signature, unpack, view

ON_HOST = "Return what .get() gives, as it is: marking does not replay what NumPy computes on the host."
UNRECORDED: dict[str, Any] = {"error": ["raised", "an error when it was recorded, or differed from run to run."]}


def replayed(exercise: Exercise, recording: Any, seed: int) -> tuple[Exercise, Answer | None]:
    """The exercise and the answer to judge, with a generator of that `seed`."""
    if recording is None:
        return exercise, None
    if not isinstance(exercise, ArrayExercise):
        return exercise, _values(recording)
    secret = np.random.default_rng()

    def inputs(rng: np.random.Generator, *shape: int) -> list[Any]:
        """The numbers that the answer was recorded with, and arrays that its process never saw."""
        seen, fresh = exercise.inputs(np.random.default_rng(seed), *shape), exercise.inputs(secret, *shape)
        return [new if isinstance(new, np.ndarray) else old for old, new in zip(seen, fresh, strict=True)]

    when_wrong = f"{exercise.when_wrong} {ON_HOST if exercise.on_host else ''}".strip()
    return replace(exercise, inputs=inputs, when_wrong=when_wrong), _launches(recording)


def _raise_its_error(call: dict[str, Any]) -> None:
    if "error" in call:
        kind, text = call["error"]
        raise ERRORS[kind](text)


def _values(recording: Any) -> Answer:
    calls = iter(recording["calls"])

    def answer(*arguments: Any) -> Any:
        _raise_its_error(call := next(calls, UNRECORDED))
        for position in call["used"]:
            arguments[position]()
        return decode(call["returned"])

    return answer


def _launches(recording: Any) -> Answer:
    @cache
    def build(number: int) -> tuple[Program, dict[str, Label]]:
        found = recording["builds"][number]
        sites = {(file, line): Site(*site) for file, line, site in found["sites"]}
        labels = {key: Label(name, tuple(shape), size) for key, (name, shape, size) in found["labels"].items()}
        return Program(parse(found["ptx"]), found["entry"], lambda *position: sites.get(position), {}), labels

    def answer(*arguments: Any) -> Any:
        _raise_its_error(call := recording["calls"].get(signature(arguments), UNRECORDED))
        note("course_kernels", call["course_kernels"])
        player = _Player(arguments, build)
        for kind, *details in call["steps"]:
            getattr(player, f"do_{kind}")(*details)
        return player.decode(call["returned"])

    return answer


class _Player:
    def __init__(self, arguments: Sequence[Any], build: Any) -> None:
        self.build = build
        self.memories = [unwrapped(x) for x in arguments if isinstance(x, SimArray)]
        self.hosts = dict(enumerate(x for x in arguments if isinstance(x, np.ndarray)))

    def decode(self, data: Any) -> Any:
        def special(place: dict[str, Any]) -> Any:
            if "handle" in place:
                handle = Handle()
                handle._modes.update(place["handle"])
                return handle
            if "host" in place:
                return view(self.hosts[place["host"]], place)
            return SimArray(view(self.memories[place["device"]], place))

        return decode(data, special)

    def do_allocate(self, content: str) -> None:
        self.memories.append(unpack(content))

    def do_fill(self, place: Any, value: Any) -> None:
        self.decode(place).fill(self.decode(value))

    def do_set(self, place: Any, values: Any) -> None:
        self.decode(place).set(self.decode(values))

    def do_get(self, place: Any, number: int) -> None:
        self.hosts[number] = self.decode(place).get()

    def do_cublas(self, name: str, arguments: dict[str, Any]) -> None:
        ROUTINES[name](**{key: self.decode(value) for key, value in arguments.items()})

    def do_refused(self, kernel: str, findings: list[Any]) -> None:
        if trace := current.get():
            trace._add(Run(kernel, Geometry((1, 1, 1), (1, 1, 1)), [Finding(*f) for f in findings], accesses=[]))

    def do_launch(self, step: dict[str, Any]) -> None:
        arrays = {name: self.decode(place) for name, place in step["arrays"].items()}
        kernel = Kernel(_RecordedCode(step, self))  # type: ignore[arg-type]
        kernel._allowed_shared = step["allowed_shared"]
        kernel[tuple(step["configuration"])](*arrays.values())
        self.hosts |= {number: arrays[name] for name, number in step["copied_back"].items()}


class _RecordedCode:
    """As much of a `Code` as a launch on the simulator uses. Its only parameters are its arrays."""

    stub_line = None

    def __init__(self, step: dict[str, Any], player: _Player) -> None:
        self.step, self.player = step, player
        self.name, self.site, self.may_leave_unset = step["name"], Site(*step["site"]), step["may_leave_unset"]
        self.parameter_names, self.read_only = list(step["arrays"]), set(step["read_only"])

    def convert(self, position: int, value: Any) -> Any:
        return value

    def for_simulator(self, arguments: list[Any], optimise: bool) -> Simulated:
        if isinstance(build := self.step["builds"][optimise], str):
            raise _Unbuilt(build)
        shared, labels = self.player.build(build)
        program, arrays = copy(shared), dict(zip(self.parameter_names, arguments, strict=True))
        variables = {name: unwrapped(self.player.decode(place)) for name, place in self.step["variables"].items()}
        program.storage = shared.storage | variables
        parameters = [
            bytes.fromhex(p) if isinstance(p, str) else Argument(p["array"], arrays[p["array"]])
            for p in self.step["parameters"]
        ]
        return Simulated(program, parameters, labels)


class _Unbuilt(Described, CompileError):
    pass
