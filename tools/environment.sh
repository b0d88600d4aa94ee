# Sourced by the scripts beside it. `prepare FOLDER PIP_ARGUMENTS...` makes a virtual environment
# in the checkout, unless it is up to date, and puts it first on the PATH.

cd "$(dirname "$0")/.."
# Containers often set this. Each of the many processes that are started would then compile the package anew.
unset PYTHONDONTWRITEBYTECODE

find_python() {
  for python in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11 python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      return
    fi
  done
  echo "trionode needs Python 3.11 or later: install it, or name it in \$PYTHON." >&2
  exit 1
}

prepare() {
  folder=$PWD/$1
  shift
  wanted=$({ echo "$folder" "${PYTHON:-}" "$@"; cat pyproject.toml tools/*.txt; } | cksum)
  if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
    find_python
    echo "Setting up $folder" >&2
    if ! "$python" -m venv --clear "$folder"; then
      echo "Could not make a virtual environment. On Debian or Ubuntu: apt install python3-venv" >&2
      exit 1
    fi
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check \
      --constraint tools/constraints.txt "$@"
    echo "$wanted" >"$folder/installed"
  fi
  PATH=$folder/bin:$PATH
}
