"""The one device, and its listeners."""

import subprocess
import sys

import numpy as np
import pytest

from gpusim.compile import CppKernel, CppModule
from gpusim.device import DEVICE, Listener, launch_of, listening
from gpusim.errors import KernelError

TWICE = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }"
ALONE = f"""
import sys
import numpy as np
from gpusim.compile import CppKernel, CppModule
from gpusim.device import DEVICE, launch_of

x = np.arange(4, dtype=np.float32)
DEVICE.launch(launch_of(CppKernel(CppModule({TWICE!r}), "twice"), 1, 4, 0, [x]))
print(x.tolist(), [name for name in ("gpulab", "gpuclass") if name in sys.modules])
"""


class Diary(Listener):
    def __init__(self, lets_launches_run=True):
        self.heard, self.lets_launches_run = [], lets_launches_run

    def on_launch(self, launch, proceed):
        self.heard.append(launch.code.name)
        if self.lets_launches_run:
            proceed()

    def on_copy(self, copy, proceed):
        self.heard.append(f"{copy.nbytes} bytes {copy.direction}")
        proceed()


def twice(x, threads=4, **options):
    DEVICE.launch(launch_of(CppKernel(CppModule(TWICE), "twice"), 1, threads, 0, [x], **options))


def test_a_kernel_runs_where_gpulab_is_never_imported():
    done = subprocess.run([sys.executable, "-c", ALONE], capture_output=True, text=True)
    assert done.stdout == "[0.0, 2.0, 4.0, 6.0] []\n", done.stderr


def test_every_listener_hears_a_launch_and_the_copies_around_it():
    with listening(outer := Diary()), listening(inner := Diary()):
        twice(x := np.ones(4, np.float32))
    assert outer.heard == inner.heard == ["twice", "16 bytes to the device", "16 bytes to the host"]
    assert x.tolist() == [2] * 4


def test_a_listener_can_keep_work_from_the_device_and_from_other_listeners():
    x = np.ones(4, np.float32)
    with listening(outer := Diary()), listening(Diary(lets_launches_run=False), alone=True):
        twice(x)
    assert not outer.heard and x.tolist() == [1] * 4


def test_a_finding_has_its_facts_as_data_and_its_front_ends_advice():
    with pytest.raises(KernelError) as error:
        twice(np.ones(4, np.float32), threads=5)
    assert (error.value.findings[0].kind, error.value.findings[0].array) == ("out-of-bounds", "x")
    with pytest.raises(KernelError, match=r"nothing has written\. Ours\.$"):
        twice(DEVICE.empty(4, np.dtype(np.float32)), advice={"unwritten array": "Ours."})
