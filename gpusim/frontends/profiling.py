"""`gpulab profile`: runs a program on the simulator, and prints its profile. With a GPU, ncu measures it too."""

import math
import os
import runpy
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from ..compile import environment
from ..cost import card_named
from ..device import Device, Reports
from ..errors import KernelError, Unavailable, UserError
from ..h100 import CARD_NAME
from ..interrupts import sigterm_as_ctrl_c
from ..profiler import ProfileReport, ProgramProfiler, chosen_sections, measure_with_ncu
from .c import simulate_program
from .running import FAULT, INTERRUPTED, built_program, check_given

HEARING_NVTX = {"NVTX_INJECTION64_PATH": "libnvtx.so"}  # a shim, which is loaded already


def profile_program(
    given: Sequence[str],
    arguments: Sequence[str],
    card: str | None,
    gpu: str | None,
    seconds: float,
    sections: Sequence[str],
    kernel: str | None,
    profile_python: Callable[..., ProfileReport],
) -> int:
    """`gpu` names the one that is here, if any. Returns the command's exit status."""
    check_given("profile", given)
    chosen_sections(sections)
    reports, profilers, status = Reports(), list[ProgramProfiler](), 0
    try:
        row = card_named(card or _known(gpu) or CARD_NAME)
    except ValueError as error:
        raise UserError(str(error)) from None

    def listener_for(device: Device) -> ProgramProfiler:
        profilers.append(ProgramProfiler(row, True, lambda stream: stream, device=device))
        return profilers[0]

    try:
        with sigterm_as_ctrl_c():
            if given[0].endswith(".py"):
                report = profile_python(lambda: _run_script(given[0], arguments), card=row.name, run=True)
            else:
                with built_program("profile", given, False, reports) as (program, variables):
                    command, variables = [str(program), *arguments], variables | HEARING_NVTX
                    status = simulate_program(command, variables, reports, seconds or math.inf, None, listener_for)
                report = profilers[0].report()
            status = status or FAULT * any(finding.is_fault for finding in reports.findings)
            if not report.timeline.intervals:
                raise UserError("The program launched nothing, so there is no profile.")
            if gpu and not status:
                _measure(report, given, arguments, gpu, seconds, reports)
    except KernelError as error:
        raise UserError(str(error)) from None
    except KeyboardInterrupt:
        return INTERRUPTED
    print(report.report(*sections, kernel=kernel))
    return status


def _known(gpu: str | None) -> str | None:
    with suppress(ValueError):
        return gpu and card_named(gpu).name
    return None


def _run_script(script: str, arguments: Sequence[str]) -> None:
    folder = str(Path(script).resolve().parent)
    with patch.object(sys, "argv", [script, *arguments]), patch.object(sys, "path", [folder, *sys.path]):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as end:
            if end.code:
                raise


def _measure(
    report: ProfileReport, given: Sequence[str], arguments: Sequence[str], gpu: str, seconds: float, reports: Reports
) -> None:
    try:
        tools = os.environ if shutil.which("ncu") else environment(("ncu",))
        if given[0].endswith(".py"):
            measure_with_ncu(report, [sys.executable, given[0], *arguments], tools, seconds or None)
        else:
            with built_program("profile", given, True, Reports(show=str)) as (program, variables):
                measure_with_ncu(
                    report, [str(program), *arguments], {**variables, "PATH": tools["PATH"]}, seconds or None
                )
        report.doubts = [*report.doubts, f"The measured figures are from ncu, on {gpu}."]
    except Unavailable as lack:
        reports.say(f"ncu has measured nothing: {lack}")
