"""The `gpulab` command. Each command imports what it needs, so that `--help` is quick."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

app = typer.Typer(
    help="A CUDA course in Jupyter that runs with a GPU and without one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_COLOURS = {"ok": "green", "note": None, "warn": "yellow", "fail": "red"}


@app.command(context_settings={"allow_extra_args": True})
def start(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where your copy goes.")] = Path("my-course"),
    launch: Annotated[bool, typer.Option(help="Start JupyterLab there.")] = True,
) -> None:
    """Write your copy of the lessons and open it in JupyterLab.

    Files that exist are never changed. Options after -- go to JupyterLab:

    gpulab start my-course -- --port 9999 --no-browser
    """
    from gpulab.course._handout import hand_out
    from gpulab.course._lessons import lessons

    with _short_errors():
        if str(folder).startswith("-"):
            raise RuntimeError(f"Name the folder before JupyterLab's options: start my-course -- {folder}")
        if context.args and not context.args[0].startswith("-"):
            raise RuntimeError(f"Give one folder, in quotes if it has spaces; {context.args[0]!r} is extra.")
        solved = lessons()
        if folder.resolve() == solved[0].parent:
            raise RuntimeError(f"{folder} holds the solved lessons. Choose another folder for your copy.")
        new = hand_out(solved, folder)
        typer.echo(f"Lessons in {folder}: {len(new)} written, {len(solved) - len(new)} already there.")
        if launch:
            _open_lab(folder, solved[0].name, context.args)


@app.command()
def doctor() -> None:
    """Say what is installed, which side will run, and what to do about what is missing."""
    from gpulab._doctor import examine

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
    from gpulab.native.toolkit import exports

    with _short_errors():
        typer.echo(exports())


@app.command()
def record(
    notebooks: Annotated[
        list[Path] | None,
        typer.Argument(metavar="NOTEBOOK...", exists=True, dir_okay=False, help="Default: every lesson."),
    ] = None,
) -> None:
    """Run solved lessons on this GPU, and save their outputs and recordings."""
    from gpulab.course import _record
    from gpulab.course._lessons import lessons

    with _short_errors():
        _record.record(notebooks or lessons())


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        typer.secho(f"Error: {error}", fg="red", err=True)
        raise typer.Exit(1) from error


def _open_lab(folder: Path, lesson: str, options: list[str]) -> None:
    try:
        from jupyterlab.labapp import LabApp
    except ImportError as error:
        raise RuntimeError(f"Cannot start JupyterLab: {error}. Run `gpulab doctor`.") from error

    ours = [f"--ServerApp.root_dir={folder.resolve()}", f"--LabApp.default_url=/lab/tree/{quote(lesson)}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        ours.append("--allow-root")  # a rented GPU machine often has no other user
    LabApp.launch_instance([*ours, *options])
