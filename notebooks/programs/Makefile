# make                 builds every program into build/
# make build/matadd    builds one
# make DEBUG=1         builds them for cuda-gdb, into build/debug/
# make ARCH=sm_90      builds for a given card (run `make clean` first); the default is this machine's

NVCC ?= nvcc
CUDA_HOME ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
ARCH ?= native

ifeq ($(DEBUG),1)
OUT = build/debug
CFLAGS = -g -Wall
NVCCFLAGS = -g -G -arch=$(ARCH)
else
OUT = build
CFLAGS = -O2 -Wall
NVCCFLAGS = -O2 -lineinfo -arch=$(ARCH)
endif

# -L is for the linker. The rpath is stored in the program, for when it starts.
LIBRARY_PATHS = -L"$(CUDA_HOME)/lib64" -Xlinker -rpath="$(CUDA_HOME)/lib64"
HEADERS = $(wildcard *.h *.cuh)

.PHONY: all clean
all: $(addprefix $(OUT)/,matadd dgemm sgemm_bench row_sums bugs)

# A program in a single .cu file, so that `make build/mine` builds your own mine.cu.
$(OUT)/%: %.cu $(HEADERS) | $(OUT)
	$(NVCC) $(NVCCFLAGS) $< -o $@ $(LIBRARIES)

$(OUT)/sgemm_bench: LIBRARIES = $(LIBRARY_PATHS) -lcublas

$(OUT)/%.o: %.cu $(HEADERS) | $(OUT)
	$(NVCC) $(NVCCFLAGS) -c $< -o $@

$(OUT)/%.o: %.c $(HEADERS) | $(OUT)
	$(CC) $(CFLAGS) -I"$(CUDA_HOME)/include" -c $< -o $@

$(OUT)/libdgemm.a: $(OUT)/dgemm.o
	$(AR) rcs $@ $^

# $^ lists what follows the colon, in order: the caller, and then the library.
$(OUT)/dgemm: $(OUT)/dgemm_main.o $(OUT)/libdgemm.a
	$(CC) $^ -o $@ $(LIBRARY_PATHS) -lcublas -lcudart -lstdc++

# When nvcc links, it adds the CUDA and C++ runtimes by itself.
$(OUT)/row_sums: $(OUT)/row_sums_main.o $(OUT)/row_sums.o
	$(NVCC) $(NVCCFLAGS) $^ -o $@

$(OUT):
	@mkdir -p $@

clean:
	rm -rf build
