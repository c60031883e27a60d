"""The `gpulab` command: its options and its help."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from gpuclass import subcommands
from gpusim import calibration
from gpusim.compile import exports
from gpusim.errors import UserError
from gpusim.frontends.debugging import debug_program, with_long_options
from gpusim.frontends.profiling import profile_program
from gpusim.frontends.running import run_program

from . import core, cublas
from .core import Kernel, backend, benchmark
from .doctor import examine
from .hub import HubError
from .ladder.bench import estimating, measure, pictures, plan, report


class _ShortErrors(TyperGroup):
    """Any other exception is a fault of gpulab's, and keeps its traceback."""

    def invoke(self, context: Any) -> Any:
        if sys.platform == "win32":  # where a pipe's encoding lacks most of the world's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(context)
        except (UserError, HubError) as error:
            typer.secho(f"Error: {error}", fg="red", err=True)
            raise typer.Exit(1) from error


app = typer.Typer(
    cls=_ShortErrors,
    help="A CUDA course in Jupyter that runs with a GPU and without one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(subcommands.app)

_COLOURS = {"ok": "green", "note": None, "warn": "yellow", "fail": "red"}


@app.command()
def doctor() -> None:
    """Say what is installed, which side will run, and what to do about what is missing."""
    failed = False
    for check in examine():
        status = typer.style(f"{check.status:<4}", fg=_COLOURS[check.status])
        typer.echo(f"{status}  {check.subject:<10}  {check.found}")
        if check.advice:
            typer.echo(f"{'':<18}{check.advice}")
        failed |= check.status == "fail"
    raise typer.Exit(int(failed))


@app.command()
def toolkit() -> None:
    """Print the lines that put nvcc on a shell's PATH and set CUDA_HOME. Use it as: eval "$(gpulab toolkit)"."""
    typer.echo(exports())


class _KeepsTheDashes(TyperCommand):
    """Click would drop the --, which parts nvcc's options from the program's."""

    def parse_args(self, context: Any, words: list[str]) -> list[str]:
        end = words.index("--") if "--" in words else len(words)
        context.meta["for the program"] = words[end + 1 :]
        return super().parse_args(context, with_long_options(words[:end]) if self.name == "debug" else words[:end])


_for_programs = app.command(cls=_KeepsTheDashes, context_settings={"ignore_unknown_options": True})
Timeout = Annotated[float, typer.Option(min=0, max=10**6, help="Seconds that it may run, or 0 for no limit.")]
Given = Annotated[list[str] | None, typer.Argument(metavar="FILE... [NVCC OPTIONS] [-- ARGUMENTS]", show_default=False)]


@_for_programs
def run(
    context: typer.Context,
    given: Given = None,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the exit status and the findings.")] = None,
    timeout: Timeout = 180,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Ignore race, uninitialized, suspect or slow findings. May be repeated."),
    ] = None,
) -> None:
    """Run CUDA sources, a built program or a Numba script: on the GPU, or with none, on the simulator.

    gpulab run matmul.cu helper.cpp -I../Common -lcublas -- --size=512
    """
    arguments = context.meta["for the program"]
    raise typer.Exit(run_program(given or [], arguments, timeout, json, backend().can_time, allow or []))


@_for_programs
def debug(
    context: typer.Context,
    given: Given = None,
    command: Annotated[list[Path] | None, typer.Option(exists=True, dir_okay=False, help="Or -x: a script.")] = None,
    eval_command: Annotated[list[str] | None, typer.Option(help="Or -ex: one command.")] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "--batch", hidden=True)] = False,  # so cuda-gdb's lines work
) -> None:
    """Debug a program's kernels on the simulator, with cuda-gdb's commands. With none given, it prompts for them."""
    raise typer.Exit(debug_program(given or [], context.meta["for the program"], command or [], eval_command or []))


@_for_programs
def profile(
    context: typer.Context,
    given: Given = None,
    card: Annotated[str | None, typer.Option(help="Default: this machine's, or else the H100.")] = None,
    section: Annotated[list[str] | None, typer.Option(help="Show just this section. May be repeated.")] = None,
    kernel_name: Annotated[str | None, typer.Option(help="Show just this kernel's launches.")] = None,
    timeout: Timeout = 180,
) -> None:
    """Report on a program's kernels as Nsight Compute would. With a GPU and ncu, its figures stand beside ours."""
    gpu, view = backend().device.name if backend().can_time else None, (section or [], kernel_name)
    raise typer.Exit(
        profile_program(given or [], context.meta["for the program"], card, gpu, timeout, *view, core.profile)
    )


@app.command()
def bench(
    sizes: Annotated[
        list[str] | None,
        typer.Option("--sizes", "--size", metavar="N,...", help="Square products. Default: 512,1024,2048,4096."),
    ] = None,
    shapes: Annotated[
        list[str] | None, typer.Option("--shapes", "--shape", metavar="MxNxK,...", help="Products of any shape.")
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--methods",
            "--method",
            metavar="NAME,...",
            help="Of gpulab.METHODS, add, sum, convolution, scan and attention.",
        ),
    ] = None,
    device: Annotated[int, typer.Option(min=0, help="Which GPU, counted from 0.")] = 0,
    repeats: Annotated[int, typer.Option(min=1, max=1000, help="Timed calls of each.")] = 20,
    memory_size: Annotated[
        int, typer.Option(min=1, max=2**16, help="The side of the matrix for add, sum and the copy.")
    ] = 16384,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the run, with every time.")] = None,
    plots: Annotated[Path, typer.Option(file_okay=False, help="The folder for pictures.")] = Path("gpulab-bench"),
    load: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Show a saved run instead. This needs no GPU.")
    ] = None,
    estimate: Annotated[
        str | None, typer.Option(metavar="CARD", help="Estimate for this card instead, at 4096. This needs no GPU.")
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(metavar="everyday", help="Time 20 fixed shapes, by default with auto and split."),
    ] = None,
) -> None:
    """Verify each rung of the ladder, and time it in turn with cuBLAS. Exits with 1 if a result is wrong."""
    sizes, shapes, methods = sizes or [], shapes or [], methods or []
    if load and (sizes or shapes or methods or suite is not None):
        raise UserError("--load shows a whole saved run, so it takes no sizes, shapes, methods or suite.")
    if suite is not None and (sizes or shapes):
        raise UserError("A suite has its own shapes, so --suite takes no sizes or shapes.")
    if load and estimate is not None:
        raise UserError("--load shows a saved run and --estimate makes a new one. Choose one of them.")
    if json and not os.access(json.parent, os.W_OK):
        raise UserError(f"Cannot write {json}: its folder is missing or read-only.")
    if estimate is not None and not (sizes or shapes):
        sizes = ["4096"]  # each further size adds most of a minute
    if suite is None:
        wanted = plan.plan_of_shapes(sizes, shapes, methods, repeats, memory_size)
    else:
        wanted = plan.plan_of_suite(suite, methods, repeats)
    if estimate is not None:
        done = estimating.estimate_plan(wanted, estimate)
    else:
        done = report.load(load) if load else measure.measure(wanted, device)
    typer.echo(done.tables())
    try:
        if json:
            done.save(json)
        typer.echo(f"Pictures: {', '.join(map(str, pictures.draw(done, plots))) or 'none'}", err=True)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from None
    raise typer.Exit(any(result.status == "wrong" for result in done.results))


@app.command()
def calibrate(
    name: Annotated[str | None, typer.Option(help="What to call the card. Default: its driver's name for it.")] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the row here, and not among your own cards.")
    ] = None,
) -> None:
    """Time the microbenchmarks on this GPU, and write its row of constants for gpulab.estimate."""
    if not backend().can_time:
        raise UserError(
            "calibrate needs a GPU, since it measures one. Without one, estimate for a card that gpulab knows."
        )
    typer.echo(calibration.calibrate(calibration.Harness(Kernel, benchmark, cublas), name, out))
