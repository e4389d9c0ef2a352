# docs/development.md describes these targets. Each target installs the programs that it needs.
.NOTPARALLEL:
.PHONY: build build-dev demo demo-host test lint check-generated test-unit test-local test-cluster test-vm check-install soak bench \
	generate image cluster-up deploy cluster-down

export PATH := $(PATH):$(HOME)/.cargo/bin
# The scripts and the tests expect cargo's output in this directory.
export CARGO_TARGET_DIR := $(CURDIR)/target

# These targets use the dev profile, which compiles much faster. Without VITRINE_BINARY, the scripts use dist/vitrine.
DEV_TARGETS := demo demo-host check-generated generate test-cluster test-vm check-install soak
$(DEV_TARGETS): export VITRINE_BINARY = $(CARGO_TARGET_DIR)/$(shell PATH="$(PATH)" rustc --print host-tuple)/debug/vitrine

build:
	hack/install-tools build
	cargo build --release --locked
	mkdir -p dist
	install "target/$$(rustc --print host-tuple)/release/vitrine" dist/vitrine
	ln -sf vitrine dist/kubectl-vitrine

build-dev:
	hack/install-tools build
	cargo build --locked

demo:
	hack/install-tools build
	hack/demo --build

demo-host: build-dev
	hack/demo-host

test:
	hack/test

lint:
	hack/lint

check-generated: build-dev
	hack/generate --check

test-unit:
	hack/install-tools build
	cargo test --locked --lib --test lint

test-local:
	hack/install-tools build test
	cargo test --locked --test local

test-cluster: build-dev
	hack/install-tools test
	hack/test-cluster $(TESTS)

test-vm: build-dev
	hack/test-vm

check-install: build-dev
	hack/check-install

soak: build-dev
	hack/install-tools test
	VITRINE_SOAK_RUNS=200 hack/test-cluster soak --nocapture

bench: build
	cargo build --release --locked --example floor
	hack/bench $(BENCH)

generate: build-dev
	hack/generate

image:
	hack/image --from-source

cluster-up:
	hack/cluster install
	hack/cluster up

deploy: build cluster-up
	hack/image
	hack/deploy

cluster-down:
	hack/cluster down
