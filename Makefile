# The front door. CMake does the building, and each target installs what it finds missing.
#
#   make             build/cairn, and libcairn beside it
#   make run         serve MODEL (a folder or a hub name) on PORT; given PROMPT, print one answer
#   make install     the program, libcairn and the manual, under DESTDIR and PREFIX; `make uninstall` removes them
#   make deb         a Debian package, in build/packages
#   make archive     a tar there that runs on other systems, and older ones; ARCH=aarch64 cross-builds it
#   make test-packages  all of those, made from a clone and used outside it
#   make test        unit tests, end-to-end tests, and the Arm kernels under qemu
#   make test-long   the end-to-end tests that `make test` leaves out, and some of the server's on the stand-in
#   make lint        formatting, clang-tidy, the layers, CANN's declarations, ruff and mypy
#   make format      rewrite the sources in the project's layout
#   make fuzz        libFuzzer on the parsers: SECONDS for each of TARGETS, or of all
#   make bench       the speed table, cairn beside its peers; BENCH_FLAGS go to bench/compare.py
#   make bench-long  depth, a million tokens, weights from disk and the real geometry; BENCH_FLAGS go to each
#   make bench-gateway  the gateway beside HAProxy, and under 5,000 streams
#   make soak        half an hour of unruly load through the gateway; BENCH_FLAGS go to bench/soak.py
#   make clean       remove build/

# WERROR=ON makes warnings errors; build/ remembers the last choice.
OPTIONS = $(if $(WERROR),-DCAIRN_WERROR=$(WERROR))

# Several ranks need Open MPI and hwloc. MPI=ON insists on them, MPI=OFF does without, and AUTO tries.
MPI = AUTO
install_ranks.ON = scripts/install-packages ranks
install_ranks.AUTO = $(install_ranks.ON) || \
	echo "So this build will run on one rank only. \`make MPI=OFF\` does not try to install them." >&2

# $(value) and the environment carry these to the program untouched by make and by the shell.
override MODEL := $(or $(value MODEL),HuggingFaceTB/SmolLM2-135M-Instruct)
override PROMPT := $(value PROMPT)
override PORT := $(or $(value PORT),8080)
override PREFIX := $(or $(value PREFIX),/usr/local)
override DESTDIR := $(value DESTDIR)
export MODEL PROMPT PORT
install uninstall: export CAIRN_PREFIX := $(PREFIX)
install uninstall: export CAIRN_DESTDIR := $(DESTDIR)
MAKEOVERRIDES =

# The tests of the server that `make test-long` repeats on the Ascend stand-in. All of them would take too long.
ON_STANDIN = batching prefix_cache disk_cache handover vision api_completions server_life server_ranks

# Files of tests run side by side. They often wait for a server, so there is one more at a time than there are cores.
TEST_JOBS = $(shell cores=$$(nproc); echo $$((cores < 8 ? cores + 1 : 8)))
PYTEST = build/venv/bin/python -m pytest --numprocesses $(TEST_JOBS) --dist loadfile --no-loadscope-reorder

LONG_BENCHMARKS = depth million streaming real_geometry

.PHONY: all run test test-long test-tools lint format fuzz bench bench-long bench-gateway bench-tools soak clean
.PHONY: install uninstall deb archive test-packages
.NOTPARALLEL:

all:
	@scripts/install-packages compiler libraries
	@$(install_ranks.$(MPI))
	@scripts/build build cairn $(OPTIONS) -DCAIRN_MPI=$(MPI)

run: all
	@scripts/install-packages download documents
ifeq ($(PROMPT),)
	@exec build/cairn serve --port "$$PORT" -- "$$MODEL"
else
	@exec build/cairn run -- "$$MODEL" "$$PROMPT"
endif

install: all
	@DESTDIR="$$CAIRN_DESTDIR" packaging/install "$$CAIRN_PREFIX"

uninstall:
	@DESTDIR="$$CAIRN_DESTDIR" packaging/install --remove "$$CAIRN_PREFIX"

deb: all
	@scripts/install-packages deb
	@packaging/deb/build

ifeq ($(filter-out $(shell uname -m),$(ARCH)),)
archive: all
	@scripts/install-packages python
	@"$$(scripts/find-python)" packaging/archive/pack.py build
else ifeq ($(ARCH),aarch64)
archive:
	@scripts/install-packages compiler cross python
	@scripts/build-arm $(OPTIONS)
	@"$$(scripts/find-python)" packaging/archive/pack.py build/arm --root build/arm-sysroot
else
archive:
	$(error ARCH is "$(ARCH)"; it must be aarch64, or this machine's own)
endif

test-packages: all
	@scripts/install-packages download python test deb git
	@scripts/python-packages test
	build/venv/bin/python -m pytest tests/e2e/packages

test-tools:
	@scripts/install-packages compiler libraries ranks download documents python test
	@scripts/python-packages test
	@scripts/test-tools
	@scripts/build build all $(OPTIONS) -DCAIRN_TESTS=ON -DCAIRN_MPI=ON

test: test-tools
	ctest --test-dir build --parallel "$$(nproc)" --output-on-failure
	scripts/test-arm kernels $(OPTIONS)
	$(PYTEST) -m "not long"

test-long: test-tools
	$(PYTEST) -m long
	CAIRN_TEST_DEVICE=ascend $(PYTEST) -m "not slow_on_standin" $(ON_STANDIN:%=tests/e2e/test_%.py)

lint:
	@scripts/install-packages compiler libraries ranks python test lint
	@scripts/python-packages lint
	@scripts/lint

format:
	@scripts/install-packages python lint
	@scripts/python-packages lint
	@scripts/lint --format

SECONDS = 60
fuzz:
	@scripts/install-packages compiler libraries fuzz
	@scripts/fuzz "$(SECONDS)" $(TARGETS)

bench-tools: all
	@scripts/install-packages download python bench
	@scripts/python-packages bench
	@scripts/build build/bench all -S bench

bench: bench-tools
	@build/venv/bin/python bench/compare.py $(BENCH_FLAGS)

# One that fails does not keep the others from running.
bench-long: bench-tools
	@scripts/build build check_selection
	@failed=; for name in $(LONG_BENCHMARKS); do \
		build/venv/bin/python bench/$$name.py $(BENCH_FLAGS) || failed="$$failed bench/$$name.py"; echo; \
	done; [ -z "$$failed" ] || { echo "These failed:$$failed" >&2; exit 1; }

bench-gateway: all
	@scripts/install-packages python balancer
	@scripts/python-packages numpy
	@build/venv/bin/python bench/gateway.py $(BENCH_FLAGS)

soak: all
	@scripts/install-packages python
	@scripts/python-packages numpy
	@build/venv/bin/python bench/soak.py $(BENCH_FLAGS)

clean:
	rm -rf build
