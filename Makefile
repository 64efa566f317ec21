PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The version that the figures in docs/ were measured against.
TORCH := torch==2.13.0
# Where Debian's dataset-fashion-mnist puts it.
FASHION ?= /usr/share/datasets/fashion-mnist

.PHONY: run test test-widths lint docs bench figures clean

run: $(VENV)/plot.installed
	mkdir -p out
	$(BIN)/mcscore sweep data/penguins.csv --columns bill_length_mm,bill_depth_mm --standardize --independent \
		--v bill_length_mm=-1:1:5 --sigma 0.2,0.5 --out out/penguins.npz --plot out/penguins.png \
		> out/penguins.txt
	@cat out/penguins.txt
	@echo "Wrote out/penguins.txt, out/penguins.npz and out/penguins.png"

# The workers already fill the cores, and libraries' threads would only spin.
test: $(VENV)/test.installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# Each width compiles from cold, in a process of its own.
test-widths: $(VENV)/test.installed
	printf '%s\n' 128 256 512 | OMP_NUM_THREADS=1 xargs -P 3 -I BITS \
		$(BIN)/python tests/widths.py BITS -q tests/sums/test_every_route.py tests/models/test_local.py

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/docs.installed
	$(BIN)/python -m mkdocs build --strict

bench: $(VENV)/dev.installed
	$(BIN)/python -m pytest -q bench --benchmark-quiet $(ARGS)

figures: $(VENV)/dev.installed run
	cp out/penguins.png docs/images/
	sed -n '/^```python$$/,/^```$$/{/^```/!p;}' docs/index.md > out/tutorial.py
	$(BIN)/python out/tutorial.py
	mv tutorial_*.png docs/images/
	PYTHONPATH=tests $(BIN)/python bench/figures.py docs/images
	$(BIN)/python examples/memorisation.py --fashion $(FASHION) --out docs/images
	$(BIN)/mcscore summary data/eight_schools.csv --columns mu,tau --report 'theta[1]' \
		--prior 'mu=normal(0,5)' --new-prior 'mu=normal(0,1:15:15)' --plot docs/images/priors.png
	$(BIN)/python examples/free_energy.py --plot docs/images/free_energy.png
	$(BIN)/python examples/known_potential.py --plot docs/images/known_potential.png
	$(BIN)/python examples/steer_denoiser.py --plot docs/images/steering.png
	$(BIN)/python examples/steer_images.py --plot docs/images/steered_images.png
	$(BIN)/mcscore summary data/eight_schools.csv --columns mu,tau --report 'theta[1],theta[2]' \
		--v tau=-0.6:0.4:21 --plot docs/images/summary.png
	$(BIN)/mcscore roll data/penguins.csv --scores bill_depth_mm --labels sex --positive male \
		--bandwidth silverman --smoothing 0.5 --plot docs/images/roll.png

clean:
	rm -rf $(VENV) out site build dist *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/dev.installed: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q $(TORCH) -e '.[bench]' ruff==0.17.8 mypy==2.5.0 scikit-learn polars build
	touch $@ $(VENV)/test.installed $(VENV)/plot.installed

$(VENV)/%.installed: pyproject.toml setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[$*]'
	touch $@
