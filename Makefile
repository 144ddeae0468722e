PREFIX ?= /usr/local
SEEDS ?= 10000
FUZZ_SECONDS ?= 300
# Most end-to-end tests wait rather than compute, so this is more than the cores of a small machine.
TEST_PROCESSES ?= 4

PRODUCTS := busbar busbar-testbed busbar-simulate busbar-fuzz
DINER_PRODUCTS := diner diner-catalogue
DINER := Examples/Diner
RELEASE := .build/release
VENV := .build/venv
DINER_FLAGS := --package-path $(DINER) --scratch-path .build/diner
SWIFT_FLAGS := -Xswiftc -warnings-as-errors
SWIFT_SOURCES := Package.swift Sources Tests $(DINER)/Package.swift $(DINER)/Sources $(DINER)/Tests
PYTHON_SOURCES := clients/python/src docs/recipes scripts Examples/Greenhouse

.PHONY: build run demo test build-tests test-swift test-daemon lint format bench simulate fuzz test-threads test-systemd
.PHONY: deb install clean

# The Swift runtime is linked in, so the executables run on a machine without Swift.
build:
	@scripts/need build
	for product in $(PRODUCTS); do swift build -c release --static-swift-stdlib --product $$product $(SWIFT_FLAGS) || exit; done
	for product in $(DINER_PRODUCTS); do \
		swift build $(DINER_FLAGS) -c release --static-swift-stdlib --product $$product $(SWIFT_FLAGS) || exit; \
		install .build/diner/release/$$product $(RELEASE)/ || exit; \
	done

run deb demo: PRODUCTS := busbar
run deb: DINER_PRODUCTS :=
run: build
	$(RELEASE)/busbar serve --config config/development.toml

demo: build
	@scripts/demo $(RELEASE)/diner

# The Swift tests compile in the time that the daemon's tests leave idle.
test: build $(VENV)/ready
	@scripts/need test
	$(MAKE) --jobs=2 --assume-old=build build-tests test-daemon
	$(MAKE) --assume-old=build-tests test-swift

build-tests:
	@scripts/need build test
	nice -n 19 swift build --build-tests $(SWIFT_FLAGS)
	nice -n 19 swift build --build-tests $(DINER_FLAGS) $(SWIFT_FLAGS)

test-swift: build-tests
	swift test --skip-build
	scripts/check-api
	swift test --skip-build $(DINER_FLAGS)

test-daemon: build $(VENV)/ready
	@scripts/need test
	$(RELEASE)/busbar-simulate 300
	$(RELEASE)/busbar-fuzz
	$(RELEASE)/busbar soak --duration 20s --fault-every 1s >/dev/null
	$(VENV)/bin/pytest -q -p no:cacheprovider clients/python
	$(VENV)/bin/pytest -q -p no:cacheprovider --numprocesses $(TEST_PROCESSES) --durations 10 Tests/EndToEnd

lint: $(VENV)/ready
	@scripts/need lint
	swift format lint --strict --parallel --recursive $(SWIFT_SOURCES)
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/ruff check .
	$(VENV)/bin/mypy --strict $(PYTHON_SOURCES)
	git grep -lE '^#!.*(/| )(ba)?sh$$' | xargs shellcheck
	clients/cpp/lint

format: $(VENV)/ready
	@scripts/need lint
	swift format --in-place --parallel --recursive $(SWIFT_SOURCES)
	$(VENV)/bin/ruff format .
	clang-format -i clients/cpp/include/busbar/* clients/cpp/src/* clients/cpp/tests/*pp

bench: build $(VENV)/ready
	@scripts/need bench
	$(VENV)/bin/python scripts/bench/run.py --binaries $(RELEASE) $(BENCH_FLAGS)

simulate: build
	$(RELEASE)/busbar-simulate $(SEEDS)

fuzz:
	@scripts/need build
	scripts/fuzz $(FUZZ_SECONDS)

test-threads:
	@scripts/need build test
	swift test --sanitize=thread --scratch-path .build/threads

deb: build
	@scripts/need deb
	scripts/make-deb $(RELEASE)/busbar

test-systemd: deb
	@scripts/need systemd
	scripts/test-systemd

# It does not build, so that `sudo make install` needs no Swift on root's path.
install:
	PREFIX="$(PREFIX)" DESTDIR="$(DESTDIR)" scripts/install $(RELEASE)/busbar

clean:
	rm -rf .build dist

$(VENV)/ready: scripts/requirements.txt
	@scripts/need python
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement scripts/requirements.txt
	touch $@
