# docs/development.md describes each target.
CMAKE_FLAGS := $(if $(YOKE_WERROR),-DYOKE_WERROR=$(YOKE_WERROR)) --log-level=WARNING
GPU := $(shell scripts/gpu_kind.sh)
DIST_BUILD := build
TARBALL := build/yoke.tar.gz
# The glibc of environment.yml's sysroot, and of RHEL 8.
OLD_GLIBC := 2.28
PORTABLE_BUILD := build/portable
PORTABLE_ENV := $(CURDIR)/build/portable-env
VENV := $${XDG_CACHE_HOME:-$$HOME/.cache}/yoke/venv

# A file's name reaches the script as it was typed: neither make nor a shell expands it.
unexport DATA
export YOKE_DEMO_DATA := $(value DATA)

.PHONY: all modules arrow program library deb wheel demo test test-arm dist dist-portable gpu-check interop fuzz lint bench peers mpi
.NOTPARALLEL:

all: arrow modules library

modules: mpi program
	@cmake --build build --target modules

library: program
	@cmake --build build --target yoke_api

deb: all
	@scripts/install_packages.sh deb
	@scripts/make_deb.sh build build/packages

wheel: all
	@scripts/install_packages.sh pip
	python3 -m pip wheel --quiet --no-deps --wheel-dir build/packages .

arrow:
	@scripts/fetch_arrow.sh || echo "Apache Arrow could not be fetched, so yoke will not read Parquet." >&2

mpi:
	@scripts/install_packages.sh mpi

program:
	@scripts/install_packages.sh build
	@cmake --preset release $(CMAKE_FLAGS) > /dev/null
	@cmake --build build --target yoke

# The GPU modules are slow to compile, so the demo waits for them only where it can use them.
demo: $(if $(GPU),modules,program)
	@scripts/demo.sh "$$YOKE_DEMO_DATA"

test: arrow
	@scripts/install_packages.sh build mpi test
	@cmake --preset test $(CMAKE_FLAGS) > /dev/null
	@cmake --build build
	ctest --test-dir build --parallel "$$(nproc)" --output-on-failure --no-tests=error --progress

test-arm:
	@scripts/install_packages.sh arm
	@cmake --preset arm $(CMAKE_FLAGS) > /dev/null
	@cmake --build build/arm
	ctest --test-dir build/arm --parallel "$$(nproc)" --output-on-failure --no-tests=error

dist: arrow
	@scripts/install_packages.sh build mpi test dist
	@cmake --preset test -B $(DIST_BUILD) $(CMAKE_FLAGS) > /dev/null
	@cmake --build $(DIST_BUILD) --target yoke modules kernels_test engine_test
	@scripts/make_dist.sh $(DIST_BUILD) $(TARBALL) $(GLIBC_LIMIT)

# The override makes the solver pass over libraries that need a newer glibc, which this machine may well have.
dist-portable:
	@cmp -s environment.yml "$(PORTABLE_ENV)/environment.yml" || { mkdir -p build && \
	  CONDA_OVERRIDE_GLIBC=$(OLD_GLIBC) micromamba create --yes --quiet --prefix "$(PORTABLE_ENV)" --file environment.yml && \
	  cp environment.yml "$(PORTABLE_ENV)"; }
	@micromamba run --prefix "$(PORTABLE_ENV)" make --no-print-directory dist DIST_BUILD=$(PORTABLE_BUILD) \
	  TARBALL=build/yoke-glibc$(OLD_GLIBC).tar.gz GLIBC_LIMIT=$(OLD_GLIBC)

# With no device the script only says so, and nothing needs to be built for that.
gpu-check: $(if $(GPU)$(DEVICE),dist)
	@$(if $(GPU)$(DEVICE),,scripts/gpu_check.sh)
	@folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && tar -xf $(TARBALL) -C "$$folder" && \
	  "$$folder/yoke/scripts/gpu_check.sh" build/gpu-check.md

interop: all peers
	@scripts/fetch_llama_cpp.sh || echo "llama.cpp could not be fetched, so its comparisons are skipped." >&2
	"$(VENV)/bin/python" -m pytest tests/interop --numprocesses=logical --maxprocesses=4 --dist=loadfile

bench: all peers
	@scripts/install_packages.sh bench
	"$(VENV)/bin/python" bench/compare.py
	"$(VENV)/bin/python" bench/scaling.py
	"$(VENV)/bin/python" bench/row_length.py
	"$(VENV)/bin/python" bench/balance.py
	"$(VENV)/bin/python" bench/precision.py --muon
	"$(VENV)/bin/python" bench/tokenizing.py
	"$(VENV)/bin/python" bench/ranks.py
	"$(VENV)/bin/python" bench/fine_tuning.py
	"$(VENV)/bin/python" bench/saving.py
	"$(VENV)/bin/python" bench/plan.py
	"$(VENV)/bin/python" bench/published.py

fuzz:
	@scripts/install_packages.sh build fuzz
	@cmake --preset fuzz $(CMAKE_FLAGS) > /dev/null
	@cmake --build build/fuzz --target fuzzers
	@scripts/fuzz.sh build/fuzz $(or $(FUZZ_SECONDS),120) $(READERS)

# It configures a folder of its own, so it may run beside a build.
lint: arrow
	@scripts/install_packages.sh build mpi test python lint
	@cmake --preset test -B build/lint $(CMAKE_FLAGS) > /dev/null
	@scripts/update_venv.sh "$(VENV)-lint" scripts/requirements-lint.txt
	@"$(VENV)-lint/bin/python" scripts/lint.py --build build/lint $(FILES)

peers:
	@scripts/install_packages.sh python
	@scripts/update_venv.sh "$(VENV)" scripts/requirements.txt
