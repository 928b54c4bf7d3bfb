PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --dist loadfile
STUDIES := profile $(patsubst %,%-koren,ml-100k ml-latest-small movietweetings ml-1m) \
  ml-100k-accuracy ml-1m-accuracy clicks-ml-1m gowalla yelp2018
REFERENCE_TESTS := $(patsubst %,tests/models/test_%.py,sgd_rules knn neighbors bayesian_sampler gibbs)
OLDEST_TESTS := tests/data tests/files tests/formats tests/evaluation tests/runner/report \
  tests/test_memory.py

.PHONY: run test test-kernels test-oldest test-wheel lint bench studies

run: .venv/installed
	$(BIN)/cfnumba compare

test: .venv/installed-dev
	$(PYTEST)

# Each compiles every kernel afresh: first with bounds checks, then for a CPU with no extensions.
test-kernels: .venv/installed-dev
	rm -rf build/kernels
	NUMBA_CACHE_DIR=$(CURDIR)/build/kernels/checked NUMBA_BOUNDSCHECK=1 \
	  $(PYTEST) tests/jit tests/models tests/evaluation
	NUMBA_CACHE_DIR=$(CURDIR)/build/kernels/generic NUMBA_CPU_NAME=generic \
	  $(PYTEST) tests/jit $(REFERENCE_TESTS)

test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest $(OLDEST_TESTS)

test-wheel: .venv/installed-dev
	rm -rf build/wheel
	$(BIN)/python -m build --wheel --outdir build/wheel
	$(BIN)/python -m tests.installed build/wheel/*.whl

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/installed
	.venv-bench/bin/python -m experiments.peers
	.venv-bench/bin/python -m experiments.surprise_recipes

# `make study-NAME` records one folder of results/. The data sets that cfnumba can't download are
# folders in CFNUMBA_DATA.
studies: $(STUDIES:%=study-%)

study-profile: COMMAND = profile ml-1m --out
study-%-koren: COMMAND = run koren --data $(*:-koren=) --publish
study-movietweetings-koren: COMMAND = run koren --data $(CFNUMBA_DATA)/movietweetings --publish
study-ml-1m-koren: COMMAND = run koren --data ml-1m --split random --publish
study-%-accuracy: COMMAND = run experiments/$*.toml --publish
study-clicks-ml-1m: COMMAND = run experiments/$*.toml --data $(CFNUMBA_DATA)/ml-1m-clicks --publish
study-gowalla study-yelp2018: COMMAND = run experiments/$*.toml --data $(CFNUMBA_DATA)/$* --publish

study-%: .venv/installed
	rm -rf results/$*
	$(BIN)/cfnumba $(COMMAND) results/$*

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The lowest release of each dependency that pyproject.toml allows.
.venv-oldest/installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-oldest
	sed -n 's/^    "\(.*\)>=\(.*\)",$$/\1==\2.*/p' pyproject.toml > .venv-oldest/oldest.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/oldest.txt --editable . \
	  hypothesis openpyxl polars pytest pytrec-eval-terrier
	touch $@

# LIBMF's own build leaves out AVX and OpenMP, and is then several times slower.
LIBMF_FLAGS := -O3 -march=native -DUSEAVX -DUSEOMP -fopenmp

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	CFLAGS="$(LIBMF_FLAGS)" CXXFLAGS="$(LIBMF_FLAGS)" LDFLAGS=-fopenmp \
	  .venv-bench/bin/pip install --quiet --no-cache-dir --no-binary libmf libmf
	.venv-bench/bin/pip install --quiet --editable ".[bench]"
	touch $@
