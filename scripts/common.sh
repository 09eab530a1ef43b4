# shellcheck shell=bash
# What the scripts share. They source it.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
target=$(realpath -m "${CARGO_TARGET_DIR:-$root/target}")
export CARGO_TARGET_DIR=$target
script=$(readlink -f "$0") started_in=$PWD
cd "$root" || exit 2

say() {
  echo "${0##*/}: $*" >&2
}

die() {
  say "$@"
  exit 2
}

# Prints the comment at the top of the script and exits: with 0 if the argument asks for that, else as for bad usage.
usage() {
  local text
  text=$(sed -n '1d; /^#/!q; s/^# \?//p' "$script")
  [[ ${1:-} != @(-h|--help) ]] || { echo "$text" && exit; }
  echo "$text" >&2
  exit 2
}

# The absolute form of a path that the user gave.
given() {
  (cd "$started_in" && realpath -ms -- "$1")
}

have() {
  command -v "$1" >/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing, and says so first. Fails where it cannot.
install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ! have apt-get || { ((EUID != 0)) && ! have sudo; }; then
    say "cannot install ${missing[*]}: that needs apt-get, and root or sudo"
    return 1
  fi
  say "installing ${missing[*]} with apt-get"
  # One unreachable source fails the update, while the others may still have all we need. The lock makes two scripts
  # take turns, where apt's own would make one fail.
  as_root flock /etc/apt apt-get update -qq >&2 || true
  as_root flock /etc/apt env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# make_venv DIR REQUIREMENTS. With the system's Python, for which Debian's mpi4py is built, not the first on the PATH.
make_venv() {
  ! cmp -s "$2" "$1/requirements.txt" || return 0
  say "installing $2 into $1"
  /usr/bin/python3 -m venv --clear "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: -r "$2" >&2
  cp "$2" "$1/requirements.txt"
}

# Installs conda-forge's CPython of this version, such as 3.14 or the free-threaded 3.14t, and adds it to PYTHONS.
add_python() {
  local prefix=$target/python/$1 package=python
  [[ $1 != *t ]] || package=python-freethreading
  if [[ ! -x $prefix/bin/python3 ]]; then
    say "installing Python $1 into $prefix"
    micromamba create --quiet --yes --no-pyc --prefix "$prefix" --channel conda-forge "$package=${1%t}" >&2
  fi
  PYTHONS+=:$prefix/bin/python3
}

need_rust() {
  have cargo || die "cargo is not on the PATH: install Rust from https://rustup.rs"
  have cc || install_packages gcc libc6-dev || die "Rust needs a C compiler to link with"
}

# Prints a PATH whose Rust has the standard library for this target: rustup's, or else conda-forge's.
path_with_rust_for() {
  need_rust
  if [[ -d $(rustc --print target-libdir --target "$1") ]] || { have rustup && rustup target add "$1" >&2; }; then
    echo "$PATH"
    return
  fi
  have micromamba || die "Rust's standard library for $1 needs rustup or micromamba"
  [[ -d $target/$1/rust ]] || micromamba create --quiet --yes --no-deps --prefix "$target/$1/rust" --channel conda-forge \
    {rust,rust-std-"$1",rust-std-"$(rustc --print host-tuple)"}=1.94.0 >&2
  echo "$target/$1/rust/bin:$PATH"
}

build_release() {
  need_rust
  cargo build --release --locked
}

# For the page of `view`. Ubuntu has Chromium only as a snap, so Chrome will do too.
install_browser() {
  have chromium || have google-chrome || install_packages chromium
}

# Open MPI refuses to run as root, or with more ranks than cores, unless told to.
allow_open_mpi_anywhere() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}
