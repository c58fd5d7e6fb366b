# make demo        the three commands on sample_data/, in an environment without TensorFlow
# make test        lint, types, import layers and tests, with TensorFlow as the judge
# make test-slow   the long tests: training runs, public models, clusters, and a fault at every step
# make test-peers  PyTorch, Triton and other outside programs as judges, each in an environment of its own
# make dist        build the sdist, and the wheel from it
# make test-wheel  the demo again, from that wheel and outside the checkout
# make test-platforms  that the core installs from wheels alone on Linux, macOS and Windows
# make test-installs  the core and each extra, unpinned on the newest Python (NEWEST_PYTHON=, or micromamba gets one)
# make test-wine   the core's commands on Windows' Python (needs Wine and micromamba)
# make bench       tfprep beside its peers (BENCH="--runs 5 JOB" passes options)
# make docs        regenerate the CLI reference and the README's picture
# make pins        resolve pyproject.toml into requirements-dev.txt with uv (PINS=--upgrade moves versions)

PYTHON ?= python3
DEMO := build/demo
BIN := .venv/bin
DEV := .venv-dev/bin
PEERS := $(patsubst tests/peers/%.txt,.venv-peers/%/.installed,$(wildcard tests/peers/*.txt))
PACKAGE := --editable .
WINE := .venv-wine
NEWEST_PYTHON ?= .venv-newest/bin/python

# Installs skip compiling, which would double their time. Without leave to cache bytecode on first use,
# every process that a test starts would compile all of its imports again.
PIP_INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:
.PHONY: demo test test-slow test-peers lint dist test-wheel test-platforms test-installs test-wine bench docs pins clean

demo: $(DEMO)/batch.png $(DEMO)/export.txt
	@echo "Contact sheet: $(DEMO)/batch.png"
	@echo "SavedModel:    $$(cat $(DEMO)/export.txt)"

$(DEMO)/data/manifest.json: $(DEMO)/data.d | $(BIN)/.installed
	$(BIN)/tfprep convert sample_data/images $(@D) --channels 1 --depfile $(DEMO)/data.d

$(DEMO)/batch.png: $(DEMO)/data/manifest.json
	$(BIN)/tfprep batch-preview $(<D) --batches 1 --out $@

# Each export gets a new timestamped directory, so the target is a file that names it.
$(DEMO)/export.txt: $(DEMO)/data/manifest.json sample_data/model/saved_model.pb
	$(BIN)/tfprep export $(DEMO)/serving --data $(<D) --model sample_data/model --normalize unit > $@

$(DEMO)/data.d:
-include $(DEMO)/data.d

test: lint
	$(DEV)/pytest --numprocesses 2 --dist loadfile --ignore tests/peers -m "not slow"

test-slow: $(DEV)/.installed
	$(DEV)/pytest --numprocesses 2 --dist loadfile --ignore tests/peers -m slow

test-peers: $(DEV)/.installed $(PEERS)
	$(DEV)/pytest --numprocesses 2 --dist loadfile tests/peers --ignore tests/peers/test_installs.py

lint: $(DEV)/.installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

dist: $(DEV)/.installed
	rm -rf dist
	$(DEV)/python -m build --no-isolation

test-wheel: dist
	away=$$(mktemp -d) && trap 'rm -rf "$$away"' EXIT && \
	cp -R Makefile pyproject.toml requirements-dev.txt sample_data dist/*.whl "$$away" && \
	$(MAKE) -C "$$away" demo PACKAGE='*.whl'

test-platforms: $(DEV)/.installed
	$(DEV)/python -m tools.check_wheels

test-installs: $(DEV)/.installed $(NEWEST_PYTHON)
	TFPREP_NEWEST_PYTHON=$(abspath $(NEWEST_PYTHON)) $(DEV)/pytest --numprocesses 2 tests/peers/test_installs.py

test-wine: $(DEV)/.installed $(WINE)/.installed
	$(DEV)/python -m tools.check_windows $(WINE)

bench: $(DEV)/.installed .venv-peers/dali/.installed .venv-peers/torch/.installed
	$(DEV)/python -m benchmarks $(BENCH)

docs: $(DEV)/.installed
	$(DEV)/python -m tools.cli_reference
	$(DEV)/python examples/make_scenes.py sample_data/images build/scenes
	$(DEV)/tfprep convert build/scenes build/scene-data --size 168 --filter bicubic
	$(DEV)/tfprep batch-preview build/scene-data --batches 1 --batch-size 8 --augment crop=0.6,flip --out docs/batch.png

pins:
	uv --no-python-downloads pip compile pyproject.toml --quiet --all-extras --group dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make pins" --output-file requirements-dev.txt $(PINS)

clean:
	rm -rf build dist

# The pinned pip comes first, because the one that Python bundles is several times slower.
new_environment = $(PYTHON) -m venv $(1) && $(1)/bin/$(PIP_INSTALL) --constraint requirements-dev.txt pip

$(BIN)/.installed: pyproject.toml requirements-dev.txt
	$(call new_environment,.venv)
	$(BIN)/$(PIP_INSTALL) --constraint requirements-dev.txt $(PACKAGE)
	touch $@

# The pins are complete, so nothing is left to resolve. Resolving would add a second TensorFlow.
$(DEV)/.installed: pyproject.toml requirements-dev.txt
	$(call new_environment,.venv-dev)
	$(DEV)/$(PIP_INSTALL) --no-deps --requirement requirements-dev.txt
	$(DEV)/$(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	touch $@

.venv-peers/%/.installed: tests/peers/%.txt
	$(call new_environment,$(@D))
	$(@D)/bin/$(PIP_INSTALL) --no-deps --requirement $<
	touch $@

.venv-newest/bin/python:
	micromamba create --quiet --yes --prefix $(abspath .venv-newest) --override-channels --channel conda-forge python=3.14

# Wine 8 cannot load libraries written in Rust: the SIMD resizer, and the pydantic of later Typers.
$(WINE)/.installed: pyproject.toml | $(DEV)/.installed
	rm -rf $(WINE)
	micromamba create --quiet --yes --prefix $(abspath $(WINE))/python --platform win-64 --override-channels --channel conda-forge python=3.12
	$(DEV)/uv --no-python-downloads pip install --quiet --python $(DEV)/python --python-platform windows \
		--python-version 3.12 --target $(WINE)/packages --requirement pyproject.toml 'typer==0.26.*'
	rm -r $(WINE)/packages/cykooz_resizer*
	touch $@
