# shellcheck shell=bash
# Installs Go, and builds and checks the Terraform provider.

# shellcheck source=scripts/lib/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"

GO_VERSION=1.26.1
STATICCHECK=honnef.co/go/tools/cmd/staticcheck@v0.8.2

use_go() {
    # The programs run for seconds, so optimising them would cost more than it saves. With the same flags for all of
    # them, they share their compiled packages. Cryptography is the exception: a provider makes a key at each start.
    export CGO_ENABLED=0
    export GOFLAGS="'-gcflags=all=-N -l -dwarf=false' -gcflags=crypto/...=-dwarf=false -ldflags=-w -buildvcs=false"
    # Debian 12's Go is too old for gRPC.
    have go && [[ $(go env GOVERSION) =~ ^go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 26)) && return
    if have micromamba; then
        conda_install go "go-nocgo=${GO_VERSION%.*}"
        PATH=$HOSTLER_TOOLS/go/bin:$PATH
    else
        unpack_release "go-$GO_VERSION" "https://go.dev/dl/go$GO_VERSION.linux-amd64.tar.gz"
        PATH=$HOSTLER_TOOLS/go-$GO_VERSION/go/bin:$PATH
    fi
}

# Writes the provider's gRPC client, which is not committed.
enter_provider() {
    use_go
    install_tool buf
    cd "$HOSTLER_ROOT/agent/terraform" || exit
    buf generate
}

# The tests find it in target/tools/bin.
build_provider() (
    say "Building the Terraform provider"
    enter_provider
    go build -o "$HOSTLER_TOOLS/bin/terraform-provider-hostler" .
)

# build_provider_for_release FOLDER
build_provider_for_release() (
    say "Building the Terraform provider for release"
    enter_provider
    GOFLAGS='' go build -buildvcs=false -trimpath -ldflags='-s -w' -o "$1/terraform-provider-hostler" .
)

check_provider() (
    say "Checking the Terraform provider with gofmt, go vet, staticcheck and its unit tests"
    enter_provider
    local unformatted
    unformatted=$(gofmt -l .)
    [[ -z $unformatted ]] || die "gofmt would change: $unformatted"
    go vet ./...
    go run "$STATICCHECK" ./...
    go test -vet=off ./...
)

# provider_folder VERSION ARCHITECTURE: where the provider goes below a folder of plugins.
provider_folder() {
    echo "terraform.local/hostler/hostler/$1/linux_$2"
}
