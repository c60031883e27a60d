"""The profiler's report and timeline. test_estimate_accuracy.py holds its figures to Nsight Compute's."""

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest

import gpulab
from gpulab import plots
from gpulab.core import simulating
from gpusim.errors import UserError
from gpusim.profiler import read_ncu

STRIDED = """__global__ void strided(const float* x, float* out, int stride)
{
    __shared__ float tile[32][32];
    int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
    tile[t % 32][t / 32] = x[i * stride];
    __syncthreads();
    out[i] = tile[t / 32][t % 32];
}"""
BLOCKS = 2**9
PROGRAM = f"""{STRIDED}
int main() {{
    float *x, *out;
    cudaMalloc(&x, 4 << 20);
    cudaMalloc(&out, 4 << 20);
    cudaMemset(x, 0, 4 << 20);
    strided<<<1024, 1024>>>(x, out, 1);
    cudaFree(x);
    cudaFree(out);
}}"""


@pytest.fixture(autouse=True)
def on_the_simulator(request):
    """A test that takes `cp` runs on whichever side CuPy does."""
    with nullcontext() if "cp" in request.fixturenames else simulating():
        yield


def profile_of(stride, **options):
    x, out = gpulab.to_device(np.ones(BLOCKS * 1024 * stride, np.float32)), gpulab.zeros(BLOCKS * 1024)
    kernel = gpulab.kernel(STRIDED)
    return gpulab.profile(lambda: [kernel[BLOCKS, 1024](x, out, stride) for _ in range(2)], **options), out


def test_metrics_are_what_can_be_worked_out_by_hand_and_caches_start_cold():
    profile, out = profile_of(2)
    first, second = (launch.metrics for launch in profile.launches)
    assert first == second and not out.get().any()
    assert first["launch__waves_per_multiprocessor"] == round(BLOCKS / (2 * 132), 2)
    assert first["sm__maximum_warps_per_active_cycle_pct"] == 100
    assert first["l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum"] == 8 * 32 * BLOCKS
    assert first["l1tex__data_bank_conflicts_pipe_lsu_mem_shared_op_st.sum"] == 31 * 32 * BLOCKS
    assert first["dram__bytes_read.sum"] == pytest.approx(8 * 1024 * BLOCKS, rel=0.01)


def test_the_report_has_each_section_and_says_where_each_figure_comes_from():
    profile, out = profile_of(1, card="L4", run=True)
    report = str(profile.report())
    assert out.get().all() and "for an L4" in report
    assert all(name in report for name in ("Speed Of Light", "Memory Workload", "Occupancy", "Warp State", "Source"))
    rows = str(profile.report("speed of light", "occupancy")).splitlines()
    assert {row.split()[-1] for row in rows if row.startswith("    ")} == {"counted", "estimated"}
    with pytest.raises(UserError, match=r"These are the sections.*Occupancy"):
        profile.report("ocupancy")


def test_work_that_stays_in_l2_has_a_profile(simulated_cp):
    assert gpulab.profile(lambda: simulated_cp.ones(10**6, "f")).launches[0].metrics["dram__bytes_write.sum"] == 0


@pytest.mark.parametrize(("count", "is_pinned", "overlaps"), [(1, True, False), (2, False, False), (2, True, True)])
def test_copies_overlap_only_in_two_streams_and_from_pinned_memory(cp, count, is_pinned, overlaps):
    import cupyx

    host = (cupyx.zeros_pinned if is_pinned else np.zeros)((2, 2**18), np.float32)
    device, streams = cp.zeros(host.shape, "f"), [cp.cuda.Stream() for _ in range(count)]

    def both_ways():
        device[0].set(host[0], streams[0])
        device[1].get(streams[-1], out=host[1], blocking=False)
        cp.cuda.Device().synchronize()

    profile = gpulab.profile(both_ways, run=True)
    there, back = profile.timeline.intervals
    assert (there.direction, back.direction, back.start < there.end) == ("to the device", "to the host", overlaps)
    assert len(plots.timeline(profile).axes[0].get_yticks()) == count


@pytest.mark.parametrize(("count", "is_pinned", "overlaps"), [(1, True, False), (2, False, False), (2, True, True)])
def test_numbas_copies_overlap_by_the_same_rule(cp, count, is_pinned, overlaps):
    from numba import cuda

    host = (cuda.pinned_array if is_pinned else np.empty)((2, 2**18), np.float32)
    host[:] = 1
    device, streams = [cuda.to_device(row) for row in host], [cuda.stream() for _ in range(count)]

    def both_ways():
        device[0].copy_to_device(host[0], streams[0])
        device[1].copy_to_host(host[1], streams[-1])
        cuda.synchronize()

    there, back = gpulab.profile(both_ways, run=True).timeline.intervals
    assert (there.direction, back.direction, back.start < there.end) == ("to the device", "to the host", overlaps)


def test_the_timeline_follows_events(cp):
    import cupyx

    host, device, (first, second) = (
        cupyx.zeros_pinned(2**18, "f"),
        cp.zeros(2**18, "f"),
        (cp.cuda.Stream() for _ in "12"),
    )

    def there_and_back():
        device.set(host, first)
        second.wait_event(first.record())
        device.get(second, out=host, blocking=False)
        second.synchronize()

    there, back = gpulab.profile(there_and_back, run=True).timeline.intervals
    assert (back.start, back.stream) == (there.end, there.stream + 1)


def test_ncus_table_is_read_from_among_a_programs_own_output():
    output = '"hello"\n"ID","Process ID","Kernel Name","a.sum"\n"","","","byte"\n"0","7","k(int, float)","1,024.5"\n'
    assert read_ncu(output) == [("k(int, float)", {"ID": 0, "Process ID": 7, "a.sum": 1024.5})]


def profiled_by_the_command(path, text):
    path.write_text(text)
    ran = subprocess.run([sys.executable, "-m", "gpulab", "profile", path], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.usefixtures("tools")
def test_the_command_profiles_a_program(tmp_path):
    report = profiled_by_the_command(tmp_path / "strided.cu", PROGRAM)
    assert "strided (1024, 1, 1)x(1024, 1, 1)" in report and "Timeline" in report


def test_the_command_profiles_a_script(tmp_path):
    script = f"import gpulab\nx = gpulab.zeros(2**15)\ngpulab.kernel({STRIDED!r})[32, 1024](x, gpulab.zeros(2**15), 1)"
    assert "strided (32, 1, 1)x(1024, 1, 1)" in profiled_by_the_command(tmp_path / "script.py", script)


@pytest.mark.gpu
def test_with_a_gpu_the_measured_figure_stands_beside_ours(tmp_path):
    report = profiled_by_the_command(tmp_path / "strided.cu", PROGRAM)
    [row] = (row for row in report.splitlines() if "Theoretical Occupancy" in row)
    assert "from ncu" in report and row.split().count("100") == 2
