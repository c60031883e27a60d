"""The checker's listener, which sees what one call of an answer does."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Literal

import numpy as np

from gpusim.array_kinds import View
from gpusim.device import Copy, Launch, Proceed, listening
from gpusim.device.blas import BlasCall
from gpusim.findings import Finding
from gpusim.frontends.cupy import SimVariable

from ..core import Trace

CONSTANT_BYTES = 2**16  # the size of constant memory


class Observation(Trace):
    """It is never sampled, and heeds no kernel's `allow`. A program's findings stay with its front end."""

    def __init__(
        self, logs: Literal["all", "none"] = "none", optimise: bool = True, of_a_program: bool = False
    ) -> None:
        super().__init__(optimise, logs)
        self._of_a_program, self.cublas_calls, self.libraries = of_a_program, 0, set[str]()
        self.bytes_copied = Counter[str]()  # by direction
        self.put_in_variables: list[bytes] = []

    def listening(self) -> AbstractContextManager[None]:
        return listening(self, alone=True)

    def on_launch(self, launch: Launch, proceed: Proceed) -> None:
        launch.allowed_findings = frozenset()
        launch.is_collected, launch.is_timed = not self._of_a_program, self._of_a_program
        self.libraries.add(launch.code.library)
        self._follow(launch, proceed)

    def on_finding(self, finding: Finding, proceed: Proceed) -> None:
        if self._of_a_program:
            proceed()
        else:
            super().on_finding(finding, proceed)

    def on_copy(self, copy: Copy, proceed: Proceed) -> None:
        proceed()
        if isinstance(copy.target, View) or isinstance(copy.source, View):
            self.bytes_copied[copy.direction] += copy.nbytes
        if (
            isinstance(copy.target, SimVariable)
            and isinstance(copy.source, np.ndarray)
            and copy.nbytes <= CONSTANT_BYTES
        ):
            self.put_in_variables.append(copy.source.tobytes())

    def on_blas(self, call: BlasCall, proceed: Proceed) -> None:
        if call.settings:
            self.cublas_calls += 1
            self.libraries.add(call.settings.library)
        proceed()
        self.bytes_copied.update({"to the host": call.host_bytes(True), "to the device": call.host_bytes(False)})
