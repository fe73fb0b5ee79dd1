PYTHON ?= python3
PYTHONS ?= 3.11 3.12 3.13 3.14
# The version that a new environment gets, or else the newest.
NUMPY ?=
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-pythons test-capture test-newest test-install test-gpu test-gpu-bundle lint soak fuzz opinfo bench gpu-bundle docs

demo: $(VENV)/.has-stepwell
	$(BIN)/python examples/demo.py

test: $(VENV)/.has-test
	$(BIN)/lit --succinct --verbose tests/lit
	$(PYTEST)

# The tests that depend on Python's version, on each of PYTHONS, in an environment of its own.
test-pythons: $(PYTHONS:%=test-python-%)

test-python-%:
	python="$$(scripts/find-python $*)" && $(MAKE) test-capture VENV=.venv-$* PYTHON="$$python"

test-capture: $(VENV)/.has-test-capture
	$(PYTEST) tests/py/capture tests/py/robustness/test_shortcuts.py tests/py/robustness/test_interrupts.py $(ARGS)

# Those tests and the ones of NumPy's functions, on the newest Python and the newest NumPy. The slow tests of our own
# numerical routines are left out.
SLOW := solvers fourier special_functions sorting
test-newest:
	$(MAKE) test-python-$(lastword $(PYTHONS)) NUMPY= \
		ARGS='tests/py/numpy_ops $(SLOW:%=--ignore tests/py/numpy_ops/test_%.py)'

# The last commit, as a wheel and by its git URL, each in a new environment outside the checkout.
ROUTES ?= wheel git
test-install:
	PYTHON=$(PYTHON) scripts/check-install $(ROUTES)

# The tests of kernels, on an NVIDIA GPU. It needs a CUDA build of PyTorch, and uses CuPy if that is installed.
test-gpu: $(VENV)/.has-test
	STEPWELL_TEST_DEVICE=cuda $(BIN)/pytest -n auto tests/py/gpu

# A bundle for the simulator, in a Python 3.12 that has only NumPy.
test-gpu-bundle: $(VENV)/.has-torch
	rm -rf build/bare
	$(BIN)/python -m scripts.gpu_bundle --backend cuda-sim --output build/bare/bundle --only lennard_jones transformer
	"$$(scripts/find-python 3.12)" -m venv build/bare/venv
	build/bare/venv/bin/python -m pip install --quiet numpy
	build/bare/venv/bin/python build/bare/bundle/run.py --peers

lint: $(VENV)/.has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# The long checks of memory, large arrays, clusters and mutated IR. They need 5 GiB.
soak: $(VENV)/.has-test
	$(BIN)/pytest --capture=no tests/py/robustness/soak_*.py

fuzz: $(VENV)/.has-test
	$(BIN)/python tests/py/fuzz.py
	$(BIN)/python tests/py/fuzz_loops.py
	$(BIN)/python tests/py/fuzz_exits.py
	$(BIN)/python tests/py/fuzz_containers.py
	$(BIN)/python tests/py/test_grid_programs.py 2000
	$(BIN)/python tests/py/importing/test_linalg_programs.py 2000

# PyTorch's operator samples. A run resumes from build/opinfo.jsonl: delete that file to start afresh.
opinfo: $(VENV)/.has-test
	$(BIN)/python -m scripts.opinfo --table docs/aten-operators.md $(ARGS)

# The figures of docs/performance.md, and the README's chart. The race's options go in ARGS.
# OpenVINO's dependencies are left out, since one of them sends usage statistics.
bench: $(VENV)/.has-bench
	$(BIN)/python -m pip install --quiet --no-deps openvino
	$(BIN)/python -m benchmarks.race --chart docs/speed.svg $(ARGS)
	$(BIN)/python -m benchmarks.nests
	$(BIN)/python -m benchmarks.matmul
	$(BIN)/python -m benchmarks.scaling
	$(BIN)/python -m benchmarks.ordering
	$(BIN)/python -m benchmarks.fourier
	$(BIN)/python -m benchmarks.solvers
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.train_step
	$(BIN)/python -m benchmarks.imported

# A folder to take to a machine with a GPU, where `python run.py` checks and times it.
gpu-bundle: $(VENV)/.has-torch
	$(BIN)/python -m scripts.gpu_bundle $(ARGS)

docs: $(VENV)/.has-test
	$(BIN)/python scripts/generate_reference.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-stepwell: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# One extra of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]' $(NUMPY:%=numpy==%)
	touch $@
