"""What a process that runs or replays a student's code may use."""

import resource

MAX_FILE_BYTES = 512 * 2**20
MAX_CPU_SECONDS = 3600  # ends a process whose grader was killed


def confine(gibibytes: float) -> None:
    limits = {
        resource.RLIMIT_DATA: int(gibibytes * 2**30),
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_CPU: MAX_CPU_SECONDS,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        if not 0 <= resource.getrlimit(kind)[1] < limit:  # a cluster may have set a lower one already
            resource.setrlimit(kind, (limit, limit))
