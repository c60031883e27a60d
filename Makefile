# `make lab` opens the course, `make test` checks it; docs/install.md lists the rest.

PYTHON ?= python3
VENV ?= .venv
COURSE ?= my-course
# One more worker than there are cores, since many tests wait for servers and for time limits.
JOBS ?= $(shell echo $$(($$(nproc) + 1)))

# Not `?=`: clusters often export CUDA and GPU with other meanings. Set them on make's command line.
CUDA =
GPU =
UV = yes
INSTALL = $(firstword $(wildcard $(VENV)/bin/python) $(PYTHON)) install_gpulab.py \
	--venv $(VENV) --uv $(UV) $(CUDA:%=--cuda %) $(GPU:%=--gpu %)

RUN = $(VENV)/bin/python -m
# The workers fill the cores already, and OpenBLAS's own threads spin while they wait.
PYTEST = OPENBLAS_NUM_THREADS=1 $(RUN) pytest -n $(JOBS)
NOTEBOOK_OPTIONS = -p course_notebooks --nbval-lax --nbval-current-env --nbval-cell-timeout=300
# A free worker takes the next file, in the order given.
NBVAL = $(PYTEST) --dist loadfile --no-loadscope-reorder $(NOTEBOOK_OPTIONS)
EMULATED = tests/platforms $(wildcard notebooks/0[36]-*.ipynb)
COMPILE_PINS = $(RUN) uv pip compile pyproject.toml --quiet --upgrade --universal --python-version 3.11 \
	--no-annotate --custom-compile-command "make pins" --extra dev

# Compiling every installed module takes minutes, so Python compiles those that are used, and keeps them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: lab lessons install doctor test lint types unit notebooks solved learner build/learner windows arm64 site record pins

.DEFAULT_GOAL = lab

lab: lessons
	$(RUN) gpulab start "$(COURSE)"

lessons:
	@$(INSTALL)

install:
	@$(INSTALL) --dev

doctor: lessons
	$(RUN) gpulab doctor

# One queue, so that no core idles: the files of unit tests are the longest, and the learner's notebooks the shortest.
# mypy takes what time the tests leave as they wait for servers, and reports last.
test: lint build/learner
	nice $(RUN) mypy >build/mypy.log 2>&1 & \
	$(NBVAL) -m "not thorough" tests notebooks build/learner; tests=$$?; \
	wait $$!; types=$$?; cat build/mypy.log; exit $$((tests | types))

lint: install
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(VENV)/bin/lint-imports --no-cache

types: install
	$(RUN) mypy

unit: install
	$(PYTEST) --dist worksteal tests

notebooks: build/learner
	$(NBVAL) notebooks build/learner

solved: install
	$(NBVAL) notebooks

learner: build/learner
	$(NBVAL) build/learner

build/learner: install
	rm -rf $@
	$(RUN) gpulab start $@ --no-launch

# Under wine and qemu. Windows's Python cannot write to every kind of file, so it is given a pipe.
windows arm64: SHELL = bash
windows arm64: install
	set -o pipefail; $(RUN) tests.platforms.emulate $@ -m pytest $(NOTEBOOK_OPTIONS) $(EMULATED) </dev/null 2>&1 | cat

# From scratch, so that no warning is hidden by a cache and no deleted page stays behind.
site: install
	rm -rf build/site build/doctrees
	$(RUN) sphinx --fail-on-warning --quiet --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "Open build/site/index.html"

record: install
	$(RUN) gpulab record $(NOTEBOOKS)

pins: install
	$(COMPILE_PINS) --extra cupy --extra gpu --output-file requirements/cuda-13.0.txt
	$(COMPILE_PINS) --extra cupy-cu12 --extra gpu-cu12 --output-file requirements/cuda-12.9.txt
