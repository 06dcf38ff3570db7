# A thin layer over CMake. Each target first installs what it needs, through scripts/setup.
#
#   make                      build/bin/tare, and the libraries in build/lib
#   make demo                 download a small chat model and ask it a question
#   make test                 the tests; `make test-full` adds the long sweeps
#   make install PREFIX=DIR   DESTDIR works too
#   make lint                 formatting, clang-tidy, ruff and mypy
#   make sanitize             the tests under the address, undefined-behaviour and thread sanitizers
#   make clean
#
# CMAKE_FLAGS reaches every configure step, as in `make CMAKE_FLAGS=-DTARE_WERROR=ON`.

PREFIX ?= /usr/local
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

# Passed through the environment, so that no character in it needs quoting. Not every shell
# expands PREFIX=~/dir, so the recipe does.
export TARE_PREFIX := $(value PREFIX)

PYTHON := .venv/bin/python
MODELS := build/models/.complete
MEMORY_SANITIZERS := address,undefined
CTEST := ctest --output-on-failure --no-tests=error --parallel $(JOBS) --test-dir
# These add minutes under the thread sanitizer, and other tests cover what their threads do.
SLOW_WITHOUT_RACES := backend_kernels|engine_vision_memory

# $(call build,FOLDER,OPTIONS)
define build
cmake -S . -B $(1) --log-level=WARNING $(2) $(CMAKE_FLAGS)
MAKEFLAGS=--no-print-directory cmake --build $(1) --parallel $(JOBS)
endef

.PHONY: all demo test test-full install lint sanitize clean test-tools test-build
.NOTPARALLEL:

all:
	@scripts/setup build
	$(call build,build)

demo: all
	@scripts/demo

test: test-build
	$(CTEST) build
	$(PYTHON) -m pytest -m "not full"

test-full: test-build
	TARE_TEST_FULL=1 $(CTEST) build
	TARE_TEST_FULL=1 $(PYTHON) -m pytest

install: all
	case $$TARE_PREFIX in "~"/*) TARE_PREFIX=$$HOME$${TARE_PREFIX#?};; esac; \
	cmake --install build --prefix "$$TARE_PREFIX"

lint:
	@scripts/setup lint
	cmake -S . -B build --log-level=WARNING -DTARE_BUILD_TESTS=ON $(CMAKE_FLAGS)
	JOBS=$(JOBS) scripts/lint build

sanitize: $(MODELS)
	$(call build,build-asan,-DTARE_BUILD_TESTS=ON -DTARE_SANITIZE=$(MEMORY_SANITIZERS))
	$(CTEST) build-asan
	TARE_BUILD=build-asan $(PYTHON) -m pytest -m "not full" tests/apps
	$(call build,build-tsan,-DTARE_BUILD_TESTS=ON -DTARE_SANITIZE=thread)
	$(CTEST) build-tsan --exclude-regex "$(SLOW_WITHOUT_RACES)"

clean:
	rm -rf build build-*/ .mypy_cache .pytest_cache .ruff_cache

test-tools:
	@scripts/setup test

test-build: $(MODELS)
	$(call build,build,-DTARE_BUILD_TESTS=ON)

$(MODELS): scripts/make-model $(wildcard scripts/*/*.py) requirements-dev.txt | test-tools
	rm -f $@
	$(PYTHON) scripts/make-model tiny $(@D)
	touch $@
