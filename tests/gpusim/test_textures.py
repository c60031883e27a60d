"""Textures and surfaces through CuPy, on the interpreter and the engine. tests/data/programs/textures.cu has C's."""

import numpy as np
import pytest

from gpusim.errors import KernelError
from gpusim.frontends.session import SESSION

SOURCE = """extern "C" {
__global__ void shift(cudaTextureObject_t t, float* o) { o[threadIdx.x] = tex2D<float>(t, threadIdx.x + 0.8f, 1.5f); }
__global__ void fetch(cudaTextureObject_t t, float* out) { out[threadIdx.x] = tex1Dfetch<float>(t, threadIdx.x); }
__global__ void listed(cudaTextureObject_t* t, float* out) { out[threadIdx.x] = tex2D<float>(*t, threadIdx.x, 0); }
__global__ void paint(cudaSurfaceObject_t s, int step) { surf2Dwrite(float(threadIdx.x), s, step * threadIdx.x, 1); }
}"""
SIGNED, FLOAT, CLAMP, LINEAR, SURFACE = 0, 2, 1, 1, 2
PICTURE = np.arange(32, dtype=np.float32).reshape(4, 8)


class Scene:
    def __init__(self, cp):
        self.cp, self.module, self.out = cp, cp.RawModule(code=SOURCE), cp.zeros(8, np.float32)
        self.api = cp.cuda.texture

    def channels(self, kind=FLOAT):
        return self.api.ChannelFormatDescriptor(32, 0, 0, 0, kind)

    def array(self, values=PICTURE, flags=SURFACE):
        array = self.api.CUDAarray(self.channels(FLOAT * (values.dtype.kind == "f")), *values.shape[::-1], flags=flags)
        array.copy_from(values)
        return array

    def texture(self, array, filtering=0):
        settings = self.api.TextureDescriptor([CLAMP] * 3, filtering)
        return self.api.TextureObject(self.api.ResourceDescriptor(0, array), settings)

    def linear(self, values):
        what = self.api.ResourceDescriptor(2, arr=values, chDesc=self.channels(), sizeInBytes=values.nbytes)
        return self.api.TextureObject(what, self.api.TextureDescriptor())

    def surface(self, array):
        return self.api.SurfaceObject(self.api.ResourceDescriptor(0, array))

    def run(self, name, first, step=None):
        self.module.get_function(name)((1,), (8,), (first, self.out if step is None else np.int32(step)))
        return self.out

    def destroyed(self):
        return np.uint64(self.texture(self.array()).ptr)

    def freed(self):
        texture = self.texture(array := self.array())
        self.cp.cuda.runtime.freeArray(array.ptr)
        return texture


@pytest.fixture(params=["interpreter", "engine"])
def scene(request, simulated_cp, engine_alone):
    made = Scene(simulated_cp)
    if request.param == "engine":
        engine_alone()
    return made


def faults():
    return [finding for finding in SESSION.finish() if finding.is_fault]


def test_a_texture_sees_what_a_surface_wrote(scene):
    texture = scene.texture(array := scene.array(), LINEAR)
    surface, expected, got = scene.surface(array), PICTURE.copy(), np.zeros_like(PICTURE)
    for _ in range(2):  # the launch is the same both times, but must not be skipped
        between = np.interp(np.arange(8) + 77 / 256, range(8), expected[1])  # the weight 0.3, in 8 bits
        assert np.array_equal(scene.run("shift", texture).get(), between)
        scene.run("paint", surface, 4)
        expected[1] = range(8)
    array.copy_to(got)
    assert np.array_equal(got, expected)


def test_a_handle_may_come_from_memory(scene):
    textures = [scene.texture(scene.array(PICTURE * scale)) for scale in (1, 2)]
    assert np.array_equal(scene.run("listed", scene.cp.array([textures[1].ptr])).get(), 2 * PICTURE[0])


MISTAKES = {
    "has been destroyed": lambda s: s.run("shift", s.destroyed()),
    "never created": lambda s: s.run("listed", s.cp.array([s.destroyed()])),
    "memory has been freed": lambda s: s.run("shift", s.freed()),
    "on a surface object": lambda s: s.run("shift", s.surface(s.array())),
    "on a texture object": lambda s: s.run("paint", s.texture(s.array()), 4),
    "3D array, which needs tex3D": lambda s: s.run("shift", s.texture(s.array(PICTURE.reshape(2, 2, 8)))),
    "reads floats from a texture that gives integers": lambda s: s.run("shift", s.texture(s.array(PICTURE.view("i4")))),
    "Thread 4 .* at x = 32, and its array has 32 bytes": lambda s: s.run("paint", s.surface(s.array()), 8),
    "x = 1, which is not a multiple of 4": lambda s: s.run("paint", s.surface(s.array()), 1),
    "Linear filtering gives floats": lambda s: s.texture(s.array(PICTURE.view("i4")), LINEAR),
    "multiple of 512": lambda s: s.linear(s.cp.zeros(9, np.float32)[1:]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_found(scene, words):
    with pytest.raises(KernelError, match=words):
        MISTAKES[words](scene)
    faults()


def test_a_surface_over_an_array_without_its_flag_gets_a_remark(simulated_cp):
    scene = Scene(simulated_cp)
    scene.surface(scene.array(flags=0))
    [finding] = SESSION.finish()
    assert finding.kind == "suspect" and "cudaArraySurfaceLoadStore" in finding.message


def test_an_infinity_with_no_weight_is_left_out(scene):
    picture = np.where(PICTURE == 8, np.float32(np.inf), PICTURE)
    assert scene.run("shift", scene.texture(scene.array(picture), LINEAR)).get()[0] == np.inf


def test_unwritten_texels_are_found(scene):
    scene.run("fetch", scene.linear(scene.cp.empty(8, np.float32))).get()
    [finding] = faults()
    assert finding.kind == "uninitialized" and "reads t[0]" in finding.message


def test_a_texture_races_with_a_stream_that_writes_its_array(scene):
    texture, surface = scene.texture(array := scene.array()), scene.surface(array)
    for launch in (("shift", texture), ("paint", surface, 4)):
        with scene.cp.cuda.Stream():
            scene.run(*launch)
    assert [finding.kind for finding in faults()] == ["race"]
