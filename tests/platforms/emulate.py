"""Runs another platform's Python on this x86-64 Debian or Ubuntu: emulate.py windows|arm64 [ARGUMENT...].

That Python comes from conda-forge and holds gpulab's pinned packages. What is missing is installed first, under
build/ and with apt. Windows is wine, and arm64 is qemu.
"""

import asyncio
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parents[2]
PINS, PYTHON_VERSION = ROOT / "requirements/cuda-13.0.txt", "3.12"
FOR_TESTS = ["nbval", "pytest-xdist", "hypothesis"]
BINFMT = Path("/proc/sys/fs/binfmt_misc")


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def install_with_apt(packages):
    """`packages` are keyed by a program that each brings."""
    if missing := [package for program, package in packages.items() if not shutil.which(program)]:
        apt = ["sudo"] * bool(os.geteuid()) + ["apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *" ".join(missing).split())


async def install_python(prefix, platform):
    glibc = rattler.PackageName("__glibc"), rattler.Version("2.34"), rattler.BuildString("0")
    records = await rattler.solve(
        ["conda-forge"],
        [f"python={PYTHON_VERSION}"],
        platforms=[platform, "noarch"],
        virtual_packages=[rattler.GenericVirtualPackage(*glibc)],
    )
    await rattler.install(records, prefix, platform=rattler.Subdir(platform), show_progress=False)


def install(prefix, platform, packages, triple, extras):
    """With this machine's own uv, which is many times quicker than an emulated installer."""
    if not (prefix / packages).exists():
        asyncio.run(install_python(prefix, platform))
    choice = "--python-platform", triple, "--python-version", PYTHON_VERSION, "--constraint", PINS
    wanted = "--reinstall-package", "gpulab", f"{ROOT}[{extras}]", *FOR_TESTS
    run(sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", prefix / packages, *choice, *wanted)
    # These belong beside the interpreter, as after any other install.
    shared = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for folder in {Path(place).parts[0] for place in shared["shared-data"].values()}:
        shutil.copytree(prefix / packages / folder, prefix / folder, dirs_exist_ok=True)


def windows(folder):
    """The user's name has a space and Chinese characters, and the console's code page is a Western one."""
    install_with_apt({"wine": "wine wine64", "x86_64-w64-mingw32-ld": "binutils-mingw-w64-x86-64"})
    user = "李 Learner"
    os.environ.update(WINEPREFIX=str(folder / "wine"), USER=user, LC_ALL="C.UTF-8", WINEDEBUG="-all")
    os.environ["WINEDLLOVERRIDES"] = "ucrtbase=n,b;mscoree=;mshtml="  # wine's own C library lacks parts that NumPy uses
    if not (folder / "wine").exists():
        run("wine", "wineboot", "--init")
        run("wine", "winecfg", "-v", "win10")
    prefix = folder / "wine/drive_c/users" / user / "python"
    install(prefix, "win-64", "Lib/site-packages", "x86_64-pc-windows-msvc", "cupy,cutlass")
    (prefix / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # Python can do without it, and wine 8 crashes in it
    if not (library := folder / "wine/drive_c/windows/system32/bcryptprimitives.dll").exists():
        # Packages written in Rust take random numbers from it. Wine 8 has the function, under another name.
        (exports := folder / "exports.def").write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n")
        run("x86_64-w64-mingw32-ld", "--shared", "--entry=0", exports, "-o", library)
    home = rf"C:\users\{user}\python"
    os.environ["WINEPATH"] = rf"{home};{home}\Library\bin"
    return ["wine", rf"{home}\python.exe"]


def arm64(folder):
    """gcc is a cross-compiler, which makes what an arm64 machine's own would make, and brings its C library."""
    install_with_apt({"qemu-aarch64-static": "qemu-user-static", "aarch64-linux-gnu-g++": "g++-aarch64-linux-gnu"})
    install(
        folder, "linux-aarch64", f"lib/python{PYTHON_VERSION}/site-packages", "aarch64-manylinux_2_34", "cupy,programs"
    )
    for tool in ("gcc", "g++", "addr2line"):
        (folder / "bin" / tool).unlink(missing_ok=True)
        (folder / "bin" / tool).symlink_to(shutil.which(f"aarch64-linux-gnu-{tool}"))
    os.environ.update(QEMU_LD_PREFIX="/usr/aarch64-linux-gnu", QEMU_CPU="neoverse-n1")
    # This machine's own toolkit must not be found.
    os.environ.update(PATH=f"{folder}/bin:{os.defpath}", CUDA_HOME=str(folder), XDG_CACHE_HOME=str(folder / "cache"))
    if (BINFMT / "qemu-aarch64").exists():
        return [folder / "bin/python"]
    # Linux must know how to start the arm64 programs that Python starts. From 6.7, it can be told so for these alone.
    rule = "/usr/lib/binfmt.d/qemu-aarch64.conf"
    register = f'mount -t binfmt_misc none {BINFMT} && cat {rule} >{BINFMT}/register && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", register, "sh", folder / "bin/python"]


if __name__ == "__main__":
    platform, *arguments = sys.argv[1:]
    (place := ROOT / "build" / platform).mkdir(parents=True, exist_ok=True)
    python = list(map(str, {"windows": windows, "arm64": arm64}[platform](place)))
    os.execvp(python[0], [*python, *arguments])
