TOOL := scripts/tool.sh
TARGET := $(or $(CARGO_TARGET_DIR),target)
IMAGE ?= inferscale:$(shell sed -n 's/^appVersion: //p' charts/inferscale/Chart.yaml)
TRACES ?= ../shared/traces
WEEKS ?= ../shared/weeks
# With RECORD=1, the benchmarks rewrite their tables in this page.
RESULTS := $(if $(filter 1,$(RECORD)),--record docs/performance.md)
CRD := autoscaling.aibrix.ai_podautoscalers.yaml

.PHONY: help demo test test-unit test-faults test-vllm test-browser test-platforms lint generate tools debug release bench quality quality-budget quality-nodes quality-prefill quality-spot quality-zero soak fuzz test-llama test-install image e2e-kind e2e-vm

help: ## List the tasks
	@awk -F ':.*## ' '/^[a-z0-9 -]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: debug tools ## Scale a Deployment up and down on a local cluster (KEEP=1 leaves the cluster up)
	@$(TARGET)/debug/testbed demo $(if $(KEEP),--keep)

test: tools ## Unit, property and end-to-end tests
	@for tool in etcdctl helm3 helm4 prometheus promtool; do $(TOOL) $$tool >/dev/null || exit; done
	cargo test --locked --package inferscale --package bench -- $(if $(wildcard ../shared/README.md),--include-ignored) --skip llama:: --skip vllm:: --skip containers:: --skip browser::

test-unit: ## The tests that need no cluster and no downloaded tool, in under a minute
	cargo test --locked --package inferscale --package bench --lib --bins --test plan --test escapes --test simulate --test simulate_fleet --test activator -- $(if $(wildcard ../shared/README.md),--include-ignored)

test-faults: ## Inject faults into the plan, for every strategy and for budgets (SEEDS=100000, or SEED=N for one)
	SEEDS=$(or $(SEEDS),100000) cargo test --locked --release --test plan injection:: -- --nocapture

lint: ## Formatting, clippy, shellcheck, actionlint, ruff and mypy
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
	cargo clippy --locked --workspace --all-targets -- -D warnings
	"$$($(TOOL) shellcheck)" .ci/run scripts/*.sh testbed/vm/*.sh
	"$$($(TOOL) actionlint)"
	"$$($(TOOL) ruff)" check testbed/vllm
	"$$($(TOOL) ruff)" format --check testbed/vllm
	"$$($(TOOL) mypy)" --config-file testbed/vllm/pyproject.toml testbed/vllm/sleeping_gpu testbed/vllm/stream.py

generate: debug ## Write the CRDs and the kustomize base anew
	$(TARGET)/debug/inferscale crd >crds/$(CRD)
	$(TARGET)/debug/inferscale crd --gpu-budget >crds/autoscaling.inferscale.dev_gpubudgets.yaml
	cp crds/*.yaml charts/inferscale/crds/
	"$$($(TOOL) helm)" template inferscale charts/inferscale --namespace inferscale --include-crds --kube-version 1.34.0 >config/base/inferscale.yaml

bench: release tools ## Measure against Kubernetes' HPA and Prometheus, in about 25 minutes (ONLY=activator,allocate,parse,sockets,reaction,fleet,status,watch)
	$(TARGET)/release/bench $(ONLY) $(RESULTS) --json $(TARGET)/bench.json

quality: release ## Simulate SLO against a fixed fleet and tuned KPA, APA and HPA; fails on a miss (WEEKS=DIR, TRACES=DIR)
	@$(TARGET)/release/bench quality $(RESULTS) $(if $(WEEKS),--weeks "$(WEEKS)") --cache $(TARGET)/baselines.json $(if $(TRACES),"$(TRACES)")

quality-budget quality-nodes quality-prefill quality-zero: release ## Simulate a shared GPU budget, freeing nodes, prefill beside decode, or going to zero, against their rivals
	@$(TARGET)/release/bench quality $(RESULTS) --weeks "$(WEEKS)" --suite $(subst quality-,,$@)

quality-spot: release ## Simulate a model on spot and on demand (ZONES=DIR, with a file of spot capacity for each zone)
	@$(TARGET)/release/bench quality $(RESULTS) --weeks "$(WEEKS)" --suite spot $(if $(ZONES),--zones "$(ZONES)")

soak: release tools ## Ten minutes of pod and autoscaler churn; fails if memory, files or series grow
	$(TARGET)/release/bench soak $(RESULTS)

fuzz: ## Fuzz the page and ORCA parsers for a minute each (needs cargo-fuzz)
	for target in page orca; do cargo fuzz run --sanitizer none $$target -- -max_total_time=60 -dict=fuzz/words.dict || exit; done

test-vllm: tools ## Scale real vLLM servers on a CPU, in minutes (installs 6.5 GB under ~/.cache; ONLY=zero, objective, report or variants)
	@$(TOOL) vllm >/dev/null
	cargo test --locked --test e2e vllm::$(ONLY) -- --ignored --test-threads 1 --nocapture

test-browser: tools ## Open the HTML pages in Chromium, at a phone's width and a desktop's (needs chromium on PATH)
	cargo test --locked --test e2e browser:: -- --ignored --nocapture

test-platforms: tools ## Run init on every serving platform, with the projects' own CRDs (CRDS=DIR)
	PLATFORM_CRDS="$(abspath $(or $(CRDS),$(error give CRDS=DIR, as CONTRIBUTING.md describes)))" cargo test --locked --test e2e adopting::platforms:: -- --nocapture

test-llama: tools ## Profile, compare and autoscale a real llama.cpp server, in about 2 minutes on a quiet machine
	@$(TOOL) llama-server >/dev/null
	cargo test --locked --test e2e llama:: -- --ignored --test-threads 1 --nocapture

test-install: debug tools ## Install from a package archive and from git, and run the main job with each
	scripts/test-install.sh

image: ## Build the container image (IMAGE=name:tag; scripts/image.sh has PLATFORMS, PUSH and LOCAL_IMAGES)
	scripts/image.sh $(IMAGE)

e2e-kind: tools ## Test the image and the chart on a kind cluster (ONLY=PATTERN picks scenarios; KEEP=1 leaves the cluster up)
	scripts/e2e.sh kind

e2e-vm: tools ## The same on two emulated nodes, with no registry and no privileged container (needs root)
	scripts/e2e.sh vm

tools:
	@for tool in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm; do $(TOOL) $$tool >/dev/null || exit; done

debug:
	cargo build --locked --package inferscale --package testbed

release:
	cargo build --locked --release --workspace
