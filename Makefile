PYTHON ?= python3
BIN := .venv/bin
# Options of `make papers`: where results go, a site file, a number of workers.
OUT ?= storage/papers
SITE ?=
WORKERS ?=
PAPERS = $(filter-out __init__ harness,$(basename $(notdir $(wildcard validation/*.py))))

.PHONY: demo test test-nodes lint validate papers

.venv/base: pyproject.toml deploy/constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "agn-farm needs Python 3.11 or later")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint deploy/constraints.txt --editable .
	touch $@

.venv/full: .venv/base
	$(BIN)/pip install --quiet --constraint deploy/constraints.txt --editable '.[sed,dashboard,dev]'
	touch $@

storage/mock_survey/parent.csv: | .venv/base
	$(BIN)/farm mock-survey storage/mock_survey --galaxies 300 --norm 7.2 --scatter 0.5 --p-ac 0.25

demo: .venv/base storage/mock_survey/parent.csv
	$(BIN)/farm run jobs/quickstart_spectra.toml
	$(BIN)/farm run jobs/quickstart_hosts.toml
	$(BIN)/farm report storage/quickstart_spectra.zarr
	$(BIN)/farm report storage/quickstart_hosts.zarr
	$(BIN)/farm run jobs/census.toml --set realizations=4
	$(BIN)/farm report storage/census.zarr
	@echo "The cubes are storage/*.zarr; open storage/*-report/index.html in a browser."
	@echo "The mock survey's black holes lie 1.85 dex above the local relation. From its spectra alone:"
	@$(BIN)/farm fit-relation storage/census.zarr > storage/census-report/relation.txt
	@sed '/^$$/q' storage/census-report/relation.txt

# Three processes, because the SLURM tests mostly wait.
test: .venv/full
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

# These spend minutes asleep, each on a cluster of its own.
test-nodes: .venv/full
	$(BIN)/pytest -m nodes --numprocesses 8 --dist worksteal

lint: .venv/full
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

validate: .venv/full
	$(BIN)/pytest -m validate --ignore tests/slurm
	$(BIN)/pytest -m validate --numprocesses 10 --dist worksteal tests/slurm

papers: .venv/full
	for name in $(PAPERS); do \
	  $(BIN)/python -m validation.$$name "$(OUT)" $(if $(SITE),--site "$(SITE)") $(if $(WORKERS),--workers $(WORKERS)) || exit; \
	done
