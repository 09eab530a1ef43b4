# shellcheck shell=bash
# What check-install and check-minimal share: a mount namespace, in which a guest who is not root borrows our Rust.
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../common.sh"

guest=65534
# As a prefix to a command.
as_guest=(setpriv "--reuid=$guest" "--regid=$guest" --clear-groups)

# Starts the script again, with these arguments, so that its mounts end with it.
enter_namespace() {
  [[ $(readlink /proc/self/ns/mnt) != "${GUEST_NAMESPACE:-}" ]] || return 0
  ((EUID == 0)) || die "needs root, to mount and to change users"
  # shellcheck disable=SC2016
  exec unshare --mount env --chdir="$started_in" sh -c 'GUEST_NAMESPACE=$(readlink /proc/self/ns/mnt) exec "$@"' - "$script" "$@"
}

# lend_rust DIR HOME: the toolchain appears in DIR, read-only, and HOME gets Cargo's settings, which may name a mirror.
lend_rust() {
  local settings=${CARGO_HOME:-$HOME/.cargo}/config.toml
  need_rust
  mkdir -p "$1" "$2/.cargo"
  chmod 700 "$2"
  mount --bind -o ro "$(rustc --print sysroot)" "$1"
  [[ ! -f $settings ]] || cp "$settings" "$2/.cargo/"
}

# Sets `network` to the assignments by which a bare environment reaches the package registries as ours does.
mapfile -t network < <(env | grep -E '^((https?|no)_proxy|(HTTPS?|NO)_PROXY|SSL_CERT_(FILE|DIR)|PIP_(CERT|INDEX_URL))=')
# shellcheck disable=SC2034
readonly network as_guest
