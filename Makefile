PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest
PARALLEL = -n 3 --dist loadfile
RANDOM_JOBS = $(abspath $(BIN))/python -m support.random_jobs . 300
NO_OWN_TARGET = not slurm and not compat and not spark and not trainers
DATASETS = datasets-3.6 datasets-4.8 datasets-5.0
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
# Every conversion starts processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: keywords demo test test-all lint test-kills test-slurm test-compat test-spark test-trainers test-floors test-same-bytes fuzz bench bench-scaling bench-cache bench-curation bench-chat bench-export clean
.PRECIOUS: $(VENV)/.has-%

demo: $(VENV)/.has-demo
	rm -rf demo
	$(BIN)/python examples/make_sample.py demo/raw demo/tokenizer
	$(BIN)/python examples/make_demo_inputs.py demo
	$(BIN)/reshard scan demo/raw --target-gpus 4 --workers 2
	$(BIN)/reshard convert demo/raw -o demo/out --tokenize demo/tokenizer --pack 256 --shuffle \
		--target-gpus 4 --workers 2 --batch-size 8
	$(BIN)/reshard verify demo/out --against demo/raw
	$(BIN)/python examples/load.py demo/out

test: $(VENV)/.has-test
	$(PYTEST) $(PARALLEL) -m "not slow and $(NO_OWN_TARGET)"

# Adds the tests that start servers, clusters or training jobs, and the long sweeps.
test-all: $(VENV)/.has-test
	$(PYTEST) $(PARALLEL) -m "$(NO_OWN_TARGET)"

# Writes the declared options where editors can read them.
keywords: $(VENV)/.has-lint
	$(BIN)/python -m reshard.api.describing > keywords.tmp
	mv keywords.tmp reshard/api/keywords.py

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-kills: $(VENV)/.has-test
	KILLS=200 $(PYTEST) tests/survival/test_random_kills.py

# Mutates input for ten minutes for each parser. FUZZ='csv --seed 7' chooses a parser and cases.
fuzz: $(VENV)/.has-test
	PYTHONPATH=tests $(BIN)/python -m fuzz.run $(FUZZ)

# A change that should leave every output as it is can be held against an earlier commit.
test-same-bytes: $(VENV)/.has-test
	rm -rf .tools/same-bytes && mkdir -p .tools/same-bytes/base
	git archive $(BASE) reshard | tar -x -C .tools/same-bytes/base
	cd .tools/same-bytes && PYTHONPATH=base:$(CURDIR)/tests $(RANDOM_JOBS) > base.txt
	cd .tools/same-bytes && PYTHONPATH=$(CURDIR):$(CURDIR)/tests $(RANDOM_JOBS) | diff base.txt -

test-slurm: $(VENV)/.has-test
	.ci/services slurm
	$(PYTEST) -m slurm tests/cluster

test-compat: $(VENV)/.has-test .tools/old-readers/.ready .tools/tokenizers-1/.ready $(DATASETS:%=.tools/%/.ready)
	OLD_PYTHON=$(CURDIR)/.tools/old-readers/bin/python $(PYTEST) -m compat tests/writer
	PYTHONPATH=$(CURDIR)/.tools/tokenizers-1 $(PYTEST) tests/steps/test_tokenize.py tests/steps/test_chat.py
	for each in $(DATASETS); do \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(CURDIR)/.tools/$$each \
		$(PYTEST) tests/training/test_steps_of_a_run.py -k real_loader || exit; \
	done

# Spark needs Java 17 or later.
test-spark: $(VENV)/.has-test .tools/spark/.ready
	SPARK_PYTHON=$(CURDIR)/.tools/spark/bin/python $(PYTEST) -m spark tests/writer

# Reads each export with its trainer's own reader.
test-trainers: $(VENV)/.has-test .tools/trainers/.ready
	PYTHONPATH=$(CURDIR)/.tools/trainers $(PYTEST) -m trainers tests/export

# Runs the commands on the lowest version of every dependency, under $(PYTHON).
test-floors:
	$(PYTHON) tests/support/floors.py

bench: $(VENV)/.has-bench .tools/tokenizers-1/.ready
	$(BIN)/python benchmarks/run.py $(BENCH)

bench-scaling: $(VENV)/.has-bench
	$(BIN)/python benchmarks/scaling.py $(BENCH)

bench-cache: $(VENV)/.has-bench
	$(BIN)/python benchmarks/caching.py

bench-curation: $(VENV)/.has-bench
	$(BIN)/python benchmarks/curation.py $(BENCH)

bench-chat: $(VENV)/.has-bench
	$(BIN)/python benchmarks/chats.py $(BENCH)

bench-export: $(VENV)/.has-bench
	$(BIN)/python benchmarks/exporting.py $(BENCH)

clean:
	rm -rf $(VENV) .tools demo

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: requirements/%.txt pyproject.toml | $(BIN)/python
	$(INSTALL) -e . -r $<
	@touch $@

# These would conflict with the main environment, so each goes into a folder for PYTHONPATH.
OVERLAYS = tokenizers-1 trainers $(DATASETS)
$(OVERLAYS:%=.tools/%/.ready): .tools/%/.ready: requirements/%.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(@D) -r $<
	@mkdir -p $(@D) && touch $@

# Readers that cannot share the main environment each get one of their own.
.tools/%/.ready: requirements/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	@touch $@
