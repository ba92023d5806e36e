# shellcheck shell=bash
# Installs what is missing, and says so. Sourced by the other scripts.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/stockroom"
PATH="$PATH:/usr/sbin:$HOME/.cargo/bin"
missing=()

has() { command -v "$1" >/dev/null 2>&1; }

# need APT_PACKAGES BREW_PACKAGE CHECK...: notes the packages if the check fails.
need() {
  local apt=$1 brew=$2
  shift 2
  if "$@" >/dev/null 2>&1; then return; fi
  local names
  if has apt-get; then read -ra names <<<"$apt"; else names=("$brew"); fi
  missing+=("${names[@]}")
}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_missing() {
  if [ ${#missing[@]} = 0 ]; then return; fi
  echo "Installing: ${missing[*]}" >&2
  if has apt-get; then
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
  elif has brew; then
    brew install "${missing[@]}" >&2
  else
    echo "Neither apt nor Homebrew is here. Install those yourself, and run this again." >&2
    exit 1
  fi
  missing=()
}

need_to_build() {
  need build-essential gcc has c++
  need make make has make
  need pkg-config pkgconf has pkg-config
  need libssl-dev openssl@3 pkg-config --exists openssl
  need zlib1g-dev zlib pkg-config --exists zlib
  need redis-server redis has redis-server
}

has_postgres() { has initdb || ls /usr/lib/postgresql/*/bin/initdb; }

has_java_17() { [ "$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p')" -ge 17 ]; }

need_to_test() {
  if has brew; then PATH="$PATH:$(brew --prefix)/opt/postgresql@17/bin" && PATH="$(brew --prefix)/opt/openjdk/bin:$PATH"; fi
  need mariadb-server mariadb has mariadbd
  need postgresql postgresql@17 has_postgres
  need default-jdk-headless openjdk has_java_17
  need maven maven has mvn
  need openssl openssl@3 has openssl
  need openssh-client openssh has ssh-keygen
  need redis-tools redis has redis-cli
  need rabbitmq-server rabbitmq has rabbitmq-server
  need pgbouncer pgbouncer has pgbouncer
}

# fetch_jars PROJECT FOLDER VERSION...: the first of the versions that Maven has.
fetch_jars() {
  local project=$1 folder="$cache/$2"
  shift 2
  if [ -f "$folder/complete" ]; then return; fi
  for version in "$@"; do
    echo "Fetching $project $version with Maven into $folder" >&2
    rm -rf "$folder"
    if mvn -q -B -f "scripts/$project/pom.xml" "-Djars.version=$version" dependency:copy-dependencies \
      -DincludeScope=runtime "-DoutputDirectory=$folder" >&2; then
      touch "$folder/complete"
      return
    fi
  done
  echo "No version of $project could be fetched." >&2
  exit 1
}

# Debian packages neither broker, so they come as jars.
fetch_brokers() {
  fetch_jars kafka kafka 4.1.1 4.4.0 4.3.0 4.2.0 4.1.0 4.0.1
  fetch_jars rocketmq rocketmq-5 5.5.1 5.3.3
  fetch_jars rocketmq rocketmq-4 4.9.7 4.9.4
  export STOCKROOM_JARS="$cache"
}

# conda_create FOLDER PACKAGE: with micromamba if it is here, and otherwise with conda's own library for Python.
conda_create() {
  if has micromamba; then
    micromamba create -q -y -p "$1" -c conda-forge "$2"
    return
  fi
  need python3-venv python python3 -c 'import ensurepip'
  install_missing
  python3 -m venv "$cache/rattler"
  "$cache/rattler/bin/pip" install -q py-rattler
  "$cache/rattler/bin/python" scripts/conda_create.py "$1" "$2"
}

# fetch_server PROGRAM FOLDER PACKAGE: from conda-forge, if it is not there yet. It goes first on the path.
fetch_server() {
  local program=$1 folder="$cache/$2" package=$3
  if [ ! -x "$folder/bin/$program" ]; then
    echo "Installing $package from conda-forge into $folder" >&2
    conda_create "$folder" "$package" >&2
  fi
  mkdir -p "$cache/bin"
  ln -sf "$folder/bin/$program" "$cache/bin/"
  PATH="$cache/bin:$PATH"
}

# Debian packages no MySQL, and its older releases no Valkey.
fetch_servers() {
  fetch_server valkey-server valkey valkey-server
  fetch_server mysqld mysql mysql-server=8.4
}
