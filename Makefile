# Every target sets up what it needs: system packages, a virtual environment and a build.

PYTHON ?= python3
JOBS ?= $(shell nproc)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# A folder of real graphs and click logs, for the benchmarks and for the tests that skip without it.
export SEGFOLD_DATA := $(DATA)

# The one instruction set that clang-tidy and the sanitizers look at.
CHECKED_SET := $(if $(filter aarch64,$(shell uname -m)),neon,avx2)
NATIVE_SOURCES = $(shell find include src tests benchmarks examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
BENCH_OPTIONS = $(if $(DATA),--data $(DATA)) $(if $(ONLY),--only '$(ONLY)') $(if $(SIZE),--size $(SIZE))

.PHONY: demo build test test-full lint tidy test-cpp test-sanitized test-python test-oldest-torch \
	test-install compile-cuda format bench bench-collectives bench-optimizers bench-cpp \
	offline test-gpu bench-gpu clean

# Set-up ------------------------------------------------------------------------------------------

.venv/created:
	scripts/system-packages build
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'pip>=25.1'
	echo $(CURDIR)/python > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/segfold.pth"
	touch $@

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | .venv/created
	scripts/system-packages $*
	$(BIN)/pip install --quiet --group $*
	touch $@

# The oldest supported torch, with the real torch_scatter. Both come from conda-forge.
.peers/created: pyproject.toml | .venv/created
	micromamba create --yes --quiet --prefix $(CURDIR)/.peers --channel conda-forge pytorch=2.8 \
		pytorch_scatter 'pip>=25.1' python=$$($(BIN)/python -c 'import sys; print(*sys.version_info[:2], sep=".")')
	.peers/bin/pip install --quiet --group peers
	touch $@
HAS_MICROMAMBA := $(shell command -v micromamba)

# $(call cmake_build,folder,options,target)
cmake_build = cmake -S . -B build/$1 -GNinja --log-level=WARNING $2 && cmake --build build/$1 $(if $3,--target $3)
WITH_PYTHON = -DSEGFOLD_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python

# Puts the native module into python/segfold, from where the virtual environment imports it.
build: .venv/has-build
	$(call cmake_build,release,$(WITH_PYTHON),segfold_python)
	cmake --install build/release --component python --prefix python

demo: .venv/has-demo $(if $(shell command -v mpirun),.venv/has-mpi) build
	python examples/demo.py $(FILE)

# Checks ------------------------------------------------------------------------------------------

test: lint test-cpp test-python test-oldest-torch test-sanitized tidy compile-cuda

test-full: test test-install
	python -m pytest -m full
ifdef HAS_MICROMAMBA
	PYTHONPATH=python .peers/bin/python -m pytest -k cora
endif
	for seed in 1 2 3; do build/release/tests/cpp/segfold_tests --gtest_brief=1 --gtest_random_seed=$$seed || exit; done

format: .venv/has-test
	clang-format -i $(NATIVE_SOURCES)
	ruff format
	ruff check --fix

lint: .venv/has-test
	@clang-format --dry-run --Werror $(NATIVE_SOURCES)
	ruff format --check
	ruff check
	mypy

tidy: .venv/has-test .venv/has-build
	cmake -S . -B build/tidy -GNinja --log-level=WARNING $(WITH_PYTHON) -DSEGFOLD_TESTS=ON \
		-DSEGFOLD_BENCHMARKS=ON -DSEGFOLD_CUDA=OFF -DSEGFOLD_INSTRUCTION_SETS=$(CHECKED_SET)
	run-clang-tidy -quiet -j$(JOBS) -p build/tidy '^$(CURDIR)/(src|tests|benchmarks|examples)/' \
		> build/tidy/log 2>&1 || { grep -v '^clang-tidy\|warnings generated' build/tidy/log; false; }

# Every instruction set that this processor has.
test-cpp: .venv/has-test build
	$(call cmake_build,release,-DSEGFOLD_TESTS=ON -DSEGFOLD_BENCHMARKS=ON -DSEGFOLD_SIMULATOR=OFF)
	ctest --test-dir build/release -j$(JOBS) --output-on-failure

# One instruction set and the simulated GPU, under ASan and UBSan.
test-sanitized: .venv/has-test .venv/has-build
	$(call cmake_build,sanitized,-DSEGFOLD_TESTS=ON -DSEGFOLD_SANITIZE=ON -DSEGFOLD_CUDA=OFF \
		-DSEGFOLD_INSTRUCTION_SETS=$(CHECKED_SET) -DCMAKE_CXX_FLAGS_RELEASE=-Og,segfold_tests)
	ctest --test-dir build/sanitized -j$(JOBS) --output-on-failure

test-python: .venv/has-test build
	python -m pytest -q -m 'not full'

test-oldest-torch: build $(if $(HAS_MICROMAMBA),.peers/created)
ifdef HAS_MICROMAMBA
	PYTHONPATH=python .peers/bin/python -m pytest -q -m 'not full' -k 'torch or gradient or pyg or optim or threads'
else
	@echo "Skipped the tests on torch 2.8, torch_scatter and PyG: they need micromamba."
endif

# Register spills are errors here.
compile-cuda: .venv/has-test .venv/has-build
ifneq ($(shell command -v nvcc),)
	$(call cmake_build,cuda,-DSEGFOLD_TESTS=ON -DSEGFOLD_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES=90-real,segfold_cuda)
else
	@echo "Skipped compiling the CUDA kernels: there is no nvcc."
endif

test-install: | .venv/created
	$(PYTHON) -m venv --clear build/installed
	build/installed/bin/pip install --quiet .
	cd build && installed/bin/python -c 'import numpy, segfold; assert segfold.axis_reduce(numpy.arange(5)) == 10'

# Benchmarks --------------------------------------------------------------------------------------

BENCH_ENVIRONMENT = $(if $(HAS_MICROMAMBA),.peers/created,.venv/has-bench)
BENCH_PYTHON = PYTHONPATH=python $(if $(HAS_MICROMAMBA),.peers/bin/)python

bench: build $(BENCH_ENVIRONMENT)
	$(BENCH_PYTHON) -m benchmarks $(BENCH_OPTIONS)

bench-collectives: build $(BENCH_ENVIRONMENT)
	GLOO_SOCKET_IFNAME=lo THP_MEM_ALLOC_ENABLE=1 $(BENCH_PYTHON) -m torch.distributed.run \
		--master-addr 127.0.0.1 --nproc-per-node 2 -m benchmarks.collectives $(if $(SIZE),--size $(SIZE))

bench-optimizers: build
	$(PYTHON) -m venv build/optimizer-peers
	$(BIN)/pip --python build/optimizer-peers/bin/python install --quiet --group optimizer-peers
	PYTHONPATH=python build/optimizer-peers/bin/python -m benchmarks --only optimizers/ $(if $(SIZE),--size $(SIZE))

bench-cpp: .venv/has-test build
	$(call cmake_build,release,-DSEGFOLD_BENCHMARKS=ON,segfold_benchmarks)
	build/release/benchmarks/cpp/segfold_benchmarks $(if $(ONLY),--benchmark_filter='$(ONLY)')

# On a GPU ----------------------------------------------------------------------------------------
# These install nothing, and so need no network: they use $(PYTHON) with its torch, nanobind and pytest.

# Copies Highway's headers into the checkout, for a machine that lacks them.
offline:
	scripts/system-packages build
	mkdir -p .offline/include
	cp -r /usr/include/hwy .offline/include

GPU_PYTHON = PYTHONPATH=$(CURDIR)/python $(PYTHON)
ifneq ($(findstring GPU 0,$(shell nvidia-smi --list-gpus 2>/dev/null)),)
.PHONY: build-gpu
build-gpu:
	$(call cmake_build,gpu,-DSEGFOLD_PYTHON=ON -DPython_EXECUTABLE=$$(command -v $(PYTHON)) -DSEGFOLD_CUDA=ON \
		-DCMAKE_CUDA_ARCHITECTURES=native -DCMAKE_PREFIX_PATH=$(CURDIR)/.offline,segfold_python)
	cmake --install build/gpu --component python --prefix python

test-gpu: build-gpu
	$(GPU_PYTHON) -m pytest -q -m 'not full' -k 'cuda or cupy'

bench-gpu: build-gpu
	$(GPU_PYTHON) -m benchmarks --device cuda $(BENCH_OPTIONS)
else
test-gpu bench-gpu:
	@echo "Skipped $@: this machine has no NVIDIA GPU."
endif

clean:
	rm -rf build python/segfold/*.so
