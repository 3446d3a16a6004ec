set positional-arguments

# The Kubernetes version of the local control plane. Without an image, kind starts the newest that it knows.
kind_image := "kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48"

# List the recipes
default:
    @{{ quote(just_executable()) }} --list --unsorted

# Run all tests: on a throwaway kind cluster where kind and Docker work, else on a local control plane
test *args:
    #!/usr/bin/env bash
    set -euo pipefail
    if [ -z "${KUBE_TEST_KUBECONFIG:-}" ] && command -v kind >/dev/null && docker info >/dev/null 2>&1; then
        folder=$(mktemp -d)
        cluster=(--name "kube-test-$$" --kubeconfig "$folder/kubeconfig")
        trap 'kind delete cluster "${cluster[@]}" || true; rm -rf "$folder"' EXIT
        if kind create cluster "${cluster[@]}" --image {{ kind_image }} --wait 3m; then
            export KUBE_TEST_KUBECONFIG="$folder/kubeconfig"
        else
            echo "kind could not create a cluster; using a local control plane" >&2
        fi
    fi
    cargo test --workspace --all-features "$@"

# Run all tests on a stand-in for kind that needs no Docker. `.ci/like-kind` says what it does need
test-like-kind *args:
    bash .ci/like-kind cargo test --workspace --all-features "$@"

# Run a quick suite on the oldest Kubernetes that we support
oldest *args:
    KUBE_TEST_VERSION=1.29 cargo test --workspace --all-features --test client --test runtime --test testkit --bin site-operator "$@" -- \
        api:: custom_resources:: children:: own_writes:: whole_cluster:: tests::a_site installed::

# Have Prometheus's promtool check the metrics and the alerts
promtool *args:
    cargo test --workspace --all-features --lib --test controller --test examples "$@" -- --ignored promtool

# Have Helm lint, install, upgrade and uninstall a generated chart
helm *args:
    cargo test --workspace --all-features --test examples "$@" -- --ignored helm

# Check formatting, types, lints and documentation, with warnings denied
lint:
    cargo fmt --all --check
    cargo check --workspace --all-features
    cargo clippy --workspace --all-features --all-targets -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --no-deps

# Check each library alone, with no feature and with each one
features:
    #!/usr/bin/env bash
    set -euo pipefail
    export K8S_OPENAPI_ENABLED_VERSION=1.34
    for choice in kube-core: kube-core:schema kube-core:derive kube-client: kube-client:ws kube-client:oidc \
        kube-client:aws-lc-rs kube-runtime: kube-testkit: kube-testkit:node kube: kube:derive kube:client kube:runtime \
        k8s-controller: k8s-controller:cli k8s-controller:prometheus k8s-controller:webhook; do
        cargo clippy -p "${choice%:*}" --no-default-features --features "${choice#*:}" -- -D warnings
    done

# Run the demo on a control plane of its own
demo *args:
    cargo run --release -p kube-examples -- "$@"

# Run the benchmark
bench *args:
    cargo build --release --manifest-path bench/Cargo.toml
    cargo run --release --manifest-path bench/Cargo.toml -- "$@"

# Build the .crate files in target/package. `.ci/check-install packages` then builds programs from them
package *args:
    cargo package --workspace --exclude kube --exclude kube-derive --exclude kube-migrate --no-verify "$@"
