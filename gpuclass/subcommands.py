"""The classroom's part of the `gpulab` command. Each imports its work on use, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from gpulab.core import course_lessons
from gpusim.errors import UserError
from gpusim.host import need_linux

app = typer.Typer()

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
    from . import starting

    starting.start(folder, choice or [], extra, restore, launch, context.args, typer.echo)


@app.command()
def progress(
    folder: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="Your copy. Default: my-course, or else this folder.")
    ] = None,
) -> None:
    """Show which exercises you have solved, from the checks saved in your notebooks."""
    from . import solved

    typer.echo("\n".join(solved.progress(folder)))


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
    need_linux("Marking")
    from .marking import Edits, MarkingJob
    from .marking import grade as grade_class

    how = choice or [], canvas, handed_in, correct_date, jobs, timeout, memory, not unconfined
    edits = Edits(drop_student or [], drop_lesson or [], update_lesson or [])
    if correct_date and not (submissions and handed_in):
        raise UserError("--correct-date needs the folder of the work to correct, and its date as --handed-in.")
    grade_class(MarkingJob(submissions, *how) if submissions else None, out, extra, edits, typer.echo)


@app.command()
def validate(
    folder: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds your own, solved, lessons.")],
    choice: Annotated[
        list[str] | None, typer.Option("--lessons", "--lesson", metavar="901-903,...", help="Default: all.")
    ] = None,
) -> None:
    """Check your own lessons before they go out: the solved copy passes, the blank one fails, and nothing leaks."""
    need_linux("Validating a lesson")
    from .marking import validate as validate_lessons

    raise typer.Exit(not validate_lessons(folder, choice or [], typer.echo))


@app.command()
def record(
    notebooks: Annotated[
        list[Path] | None,
        typer.Argument(metavar="NOTEBOOK...", exists=True, dir_okay=False, help="Default: every lesson."),
    ] = None,
) -> None:
    """Run solved lessons on this GPU, and save their outputs and recordings."""
    from .recording_lessons import record_all

    record_all(notebooks or course_lessons())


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
    from .logins import issue_logins
    from .roster import read_roster

    students = read_roster(roster, column, encoding)
    typer.echo("\n".join(issue_logins(students, out, reset or [], prune)))
