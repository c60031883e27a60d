"""The `gpulab` command: its options and its help. The classroom is imported on use, so that `--help` is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from . import hub, kernels, notebook, programs
from .core import UserError
from .doctor import examine

app = typer.Typer(
    help="A CUDA course in Jupyter that runs with a GPU and without one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_COLOURS = {"ok": "green", "note": None, "warn": "yellow", "fail": "red"}


Extra = Annotated[
    Path | None,
    typer.Option(exists=True, file_okay=False, envvar="GPULAB_EXTRA", help="A folder of the instructor's own lessons."),
]


@app.command(context_settings={"allow_extra_args": True})
def start(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where your copy goes.")] = Path("my-course"),
    launch: Annotated[bool, typer.Option(help="Start JupyterLab there.")] = True,
    choice: Annotated[
        list[str] | None,
        typer.Option("--lessons", "--lesson", metavar="0-4,6,...", envvar="GPULAB_LESSONS", help="Default: all."),
    ] = None,
    extra: Extra = None,
    restore: Annotated[
        str | None, typer.Option(metavar="LESSON", help="Get a clean copy of one lesson. Yours is kept as a backup.")
    ] = None,
) -> None:
    """Write your copy of the lessons and open it in JupyterLab.

    Your work is never changed. Options after -- go to JupyterLab:

    gpulab start my-course -- --port 9999 --no-browser
    """
    from . import classroom

    with _short_errors():
        classroom.start(folder, choice or [], extra, restore, launch, context.args, typer.echo)


@app.command()
def progress(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="Your copy. Default: my-course, or else this folder.")
    ] = None,
) -> None:
    """Show which exercises you have solved, from the checks saved in your notebooks."""
    from . import classroom

    with _short_errors():
        typer.echo("\n".join(classroom.progress(folder)))


@app.command()
def grade(
    out: Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="The term's record of marks and feedback.")],
    submissions: Annotated[
        Path | None,
        typer.Argument(exists=True, help="Holds a folder or a zip a student. Without it, only reports are written."),
    ] = None,
    choice: Annotated[
        list[str] | None,
        typer.Option("--lessons", "--lesson", metavar="0-4,6,...", help="Default: all that anyone handed in."),
    ] = None,
    extra: Extra = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Students at a time. Default: one a core.")] = None,
    timeout: Annotated[int, typer.Option(min=1, max=600, help="Seconds for a cell, or for an answer.")] = 60,
    memory: Annotated[float, typer.Option(min=1, max=1024, help="GiB for a notebook.")] = 4,
    canvas: Annotated[bool, typer.Option(help="Group files by the student in their names, as Canvas has it.")] = False,
    handed_in: Annotated[
        str | None, typer.Option(metavar="DATE", help="When this work came in. What came before keeps its date.")
    ] = None,
    correct_date: Annotated[
        bool, typer.Option("--correct-date", help="Let --handed-in replace the date that this work already has.")
    ] = False,
    drop_student: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Take out their marks.")] = None,
    drop_lesson: Annotated[list[str] | None, typer.Option(metavar="LESSON", help="Take out its marks.")] = None,
    update_lesson: Annotated[
        list[str] | None, typer.Option(metavar="LESSON", help="Count the exercises that it has now.")
    ] = None,
    unconfined: Annotated[
        bool, typer.Option("--unconfined", help="Let the students' code read, change and reach whatever you can.")
    ] = False,
) -> None:
    """Mark a class, with no GPU. Each student's code runs confined to a copy of their own files.

    Each run adds to the marks in --out. Run it again to resume, or for late work and the next week's.
    """
    from . import classroom

    with _short_errors():
        how = choice or [], canvas, handed_in, correct_date, jobs, timeout, memory, not unconfined
        edits = classroom.Edits(drop_student or [], drop_lesson or [], update_lesson or [])
        if correct_date and not (submissions and handed_in):
            raise UserError("--correct-date needs the folder of the work to correct, and its date as --handed-in.")
        classroom.grade(classroom.Batch(submissions, *how) if submissions else None, out, extra, edits, typer.echo)


@app.command()
def validate(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds your own, solved, lessons.")],
    choice: Annotated[
        list[str] | None, typer.Option("--lessons", "--lesson", metavar="20-22,...", help="Default: all.")
    ] = None,
) -> None:
    """Check your own lessons before they go out: the solved copy passes, the blank one fails, and nothing leaks."""
    from . import classroom

    with _short_errors():
        raise typer.Exit(not classroom.validate(folder, choice or [], typer.echo))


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
    with _short_errors():
        typer.echo(programs.exports())


class _KeepsTheDashes(TyperCommand):
    """Click would drop the --, which parts nvcc's options from the program's."""

    def parse_args(self, context: Any, words: list[str]) -> list[str]:
        end = words.index("--") if "--" in words else len(words)
        context.meta["for the program"] = words[end + 1 :]
        return super().parse_args(context, words[:end])


@app.command(cls=_KeepsTheDashes, context_settings={"ignore_unknown_options": True})
def run(
    context: typer.Context,
    given: Annotated[
        list[str] | None, typer.Argument(metavar="FILE... [NVCC OPTIONS] [-- ARGUMENTS]", show_default=False)
    ] = None,
    json: Annotated[Path | None, typer.Option(dir_okay=False, help="Save the exit status and the findings.")] = None,
    timeout: Annotated[float, typer.Option(min=0, max=10**6, help="Seconds that it may run, or 0 for no limit.")] = 180,
) -> None:
    """Run CUDA sources, a built program or a Numba script: on the GPU, or with none, on the simulator.

    gpulab run matmul.cu helper.cpp -I../Common -lcublas -- --size=512
    """
    with _short_errors():
        raise typer.Exit(programs.run_program(given or [], context.meta["for the program"], timeout, json))


@app.command()
def record(
    notebooks: Annotated[
        list[Path] | None,
        typer.Argument(metavar="NOTEBOOK...", exists=True, dir_okay=False, help="Default: every lesson."),
    ] = None,
) -> None:
    """Run solved lessons on this GPU, and save their outputs and recordings."""
    with _short_errors():
        notebook.record(notebooks)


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
    with _short_errors():
        chosen = sizes or [], shapes or [], methods or []
        all_right = kernels.run_bench(*chosen, device, repeats, memory_size, json, plots, load, estimate, suite)
    raise typer.Exit(not all_right)


@app.command()
def calibrate(
    name: Annotated[str | None, typer.Option(help="What to call the card. Default: its driver's name for it.")] = None,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Write the row here, and not among your own cards.")
    ] = None,
) -> None:
    """Time the microbenchmarks on this GPU, and write its row of constants for gpulab.estimate."""
    with _short_errors():
        typer.echo(kernels.calibrate(name, out))


@app.command()
def logins(
    roster: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CSV or .xlsx, with a row a student.")],
    out: Annotated[
        Path, typer.Option(file_okay=False, metavar="DIR", help="Where the passwords and their hashes go.")
    ] = Path("logins"),
    column: Annotated[
        str | None,
        typer.Option(metavar="HEADING", help="The user names. Default: username, email, student id or name."),
    ] = None,
    reset: Annotated[list[str] | None, typer.Option(metavar="USER", help="Give this student a new password.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove the logins that the roster no longer has.")] = False,
    encoding: Annotated[str | None, typer.Option(help="That of a CSV file that is not UTF-8, such as gbk.")] = None,
) -> None:
    """Make a hub login for each student in a roster: a table of passwords to hand out, and hashes for the hub.

    Run it again after adding a student. Everyone else keeps their password.
    """
    from . import classroom

    with _short_errors():
        students = classroom.read_roster(roster, column, encoding)
        typer.echo("\n".join(classroom.issue_logins(students, out, reset or [], prune)))


@contextmanager
def _short_errors() -> Iterator[None]:
    """Any other exception is a fault of gpulab's, and keeps its traceback."""
    try:
        yield
    except (UserError, hub.HubError) as error:
        typer.secho(f"Error: {error}", fg="red", err=True)
        raise typer.Exit(1) from error
