"""NVIDIA's libraries that the simulator lacks, and how to know each by its files and its functions."""

import re
from typing import NamedTuple


class LackingLibrary(NamedTuple):
    title: str
    files: str  # a pattern for the start of a header's name, or of a library's after its "lib"
    calls: str  # and one for the start of a function's


LACKING_LIBRARIES = (
    LackingLibrary("cuFFT", "cufft", "cufft|fftwf?_"),
    LackingLibrary("cuSPARSE", "cusparse", "cusparse"),
    LackingLibrary("cuSOLVER", "cusolver", "cusolver"),
    LackingLibrary("cuDNN", "cudnn", "cudnn"),
    LackingLibrary("cuTENSOR", "cutensor", "cutensor"),
    LackingLibrary("cuDSS", "cudss", "cudss"),
    LackingLibrary("cuFile (GPUDirect Storage)", "cufile", "cuFile"),
    LackingLibrary("CUPTI", "cupti", "cupti"),
    LackingLibrary("NPP", "npp", "npp[A-Zis]"),
    LackingLibrary("NCCL", "nccl", "p?nccl"),
    LackingLibrary("NVSHMEM", "nvshmem", "nvshmem"),
    LackingLibrary("NVML", "nvml|nvidia-ml", "nvml"),
    LackingLibrary("nvJitLink", "nvJitLink", "(__)?nvJitLink"),
    LackingLibrary("nvJPEG", "nvjpeg", "nvjpeg"),
)


def lacking_library(file: str) -> LackingLibrary | None:
    """`file` is a name such as libcufft.so.12."""
    return next((each for each in LACKING_LIBRARIES if re.match(f"lib({each.files})", file)), None)


def advice_on_lacking() -> dict[str, str]:
    """For a build that fails for want of one."""
    advice = {}
    for title, files, calls in LACKING_LIBRARIES:
        needs = f"The simulator has no {title}, so a program that calls it needs a GPU."
        missing = rf"\b({files})\w*\.h\w*: No such file|cannot find -l({files})"
        advice[missing] = f"That is part of {title}, which is not installed. {needs}"
        advice[rf"undefined reference to .({calls})"] = f"It uses {title}, and no -l names that library. {needs}"
    return advice
