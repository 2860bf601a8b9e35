set -eu

stop() { printf '%s\n' "$*" >&2; exit 1; }
# Usage: write_file PATH <TEXT. PATH is relative to the work directory.
write_file() { mkdir -p "$(dirname "$work/$1")" && cat >"$work/$1" && chmod +x "$work/$1"; }
# Usage: step JSON <SCRIPT. Adds a step for the runner.
step() { { printf '%s\n' "$1" && cat; } | write_file "steps/$step_count" && step_count=$((step_count + 1)); }

# Copies the project without ignored files or git's settings, and with as much history as CI's checkout had.
copy_project() (
  for start in "$PWD" "${CIREPLAY_START:-.}"; do
    cd "$start"
    while [ ! -e "$landmark" ] && [ "$PWD" != / ]; do cd ..; done
    [ ! -e "$landmark" ] || break
  done
  [ -e "$landmark" ] || stop "$landmark is not here. Run this from the project's root."
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
  copy=$root$checkout
  mkdir -p "$copy"
  in_copy() { git -C "$copy" -c core.hooksPath=/dev/null -c user.name=CI -c user.email=ci@invalid "$@"; }
  if [ -e .git ] && head=$(git rev-parse -q --verify "${commit:-HEAD}^{commit}" 2>/dev/null); then
    in_copy -c init.defaultBranch=main init -q --template=
    in_copy remote add origin "$PWD"
    in_copy remote set-url --push origin /dev/null
    in_copy fetch -q --update-shallow $history origin "$head"
    in_copy update-ref --no-deref HEAD "$head"
    in_copy reset -q ${commit:+--hard}
  elif [ -n "$commit" ]; then
    stop "Commit $commit is not in this repository. Fetch it first."
  fi
  {
    printf '%s\n' "$wheels"
    if [ -n "$commit" ]; then :
    elif [ -e .git ] && git ls-files -z --recurse-submodules 2>/dev/null; then
      git ls-files -z -o --exclude-standard -x .venv -x venv -x .tox -x .nox -x __pycache__ -x .git-credentials
    else
      find . \( -name '.git' -o -name .git-credentials -o -name '.[tn]ox' -o -name __pycache__ -o -path ./build \
        -o -path ./dist -o -path ./.env -o -type d -exec sh -c '[ -f "$0/pyvenv.cfg" ]' {} \; \) -prune -o -print
    fi
  } | tr '\0' '\n' | while IFS= read -r file; do
    if [ -f "$file" ] || [ -L "$file" ]; then printf './%s\n' "$file"; fi
  done | LC_ALL=C sort -u >"$work/files"
  if [ -s "$work/files" ]; then
    tar -cf "$work/tree.tar" -T "$work/files"
    tar -xof "$work/tree.tar" -C "$copy"
    rm "$work/tree.tar"
  fi
  if [ -n "$commits_edits" ] && [ -d "$copy/.git" ] && [ -n "$(in_copy status --porcelain)" ]; then
    in_copy add --all
    in_copy commit -q --no-gpg-sign -m Edits
  fi
)

# Usage: find_python ARGUMENT... Sets `python` to the first interpreter that succeeds with these arguments.
find_python() {
  for python in "${PYTHON:-python3}" python3 python "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python3 \
    /opt/python/*/bin/python "$work/bootstrap/bin/python"; do
    if "$python" "$@" 2>/dev/null; then return; fi
  done
  return 1
}

# Saves this machine's pip configuration, and finds or fetches uv.
find_installers() {
  find_python -m pip config list >"$work/pip-config" || :
  uv=$(command -v uv) || uv=
  case $uv in "" | */shims/*)
    "$python" -m pip -q install --only-binary=:all: --ignore-requires-python --target "$work/uv-package" uv ||
      stop "This needs uv, and pip could not fetch it. Install uv, or check pip's index."
    uv=$work/uv-package/bin/uv ;;
  esac
  ln -s "$uv" "$work/uv-real"
}

# Starts the runner with any Python 3.8 or later. Its arguments go to pytest.
run_steps() {
  if ! find_python -c 'import sys; sys.exit(sys.version_info < (3, 8))'; then
    "$work/uv-real" venv -q --no-project --python '>=3.9' "$work/bootstrap"
    python=$work/bootstrap/bin/python
  fi
  start='import sys; sys.path.insert(0, sys.argv[2] + "/control"); from inside.export_runner import main'
  "$python" -I -c "$start; main(*sys.argv[1:])" "$phase" "$work" "$root" "$@"
}

# Ends what the steps left running, which a runner knows by the same variable.
clean_up() {
  for file in $(grep -lszxF "RUNNER_TRACKING_ID=$work" /proc/[0-9]*/environ); do
    file=${file#/proc/} && kill -9 "${file%/*}" 2>/dev/null || :
  done
  if [ -n "${KEEP:-}" ]; then echo "Kept $work" >&2; else chmod -R u+w "$work" && rm -rf "$work"; fi
}

# A Dockerfile sets CIREPLAY_PHASE to copy, then set-up, then test. There the runner's directories are the real ones.
main() {
  phase=${CIREPLAY_PHASE:-all} work=/cell root='' step_count=0 HOME=${HOME:-/}
  if [ "$phase" = all ]; then
    case ${TMPDIR:-} in "" | *[!A-Za-z0-9_./-]*) TMPDIR=/tmp ;; esac # CI's scripts quote no directory.
    work=$(cd "$(mktemp -d "$TMPDIR/cireplay.XXXXXX")" && pwd -P)
    trap clean_up EXIT
    trap 'exit 130' INT TERM HUP
    root=$work
  fi
  case $phase in all | copy) copy_project ;; esac
  case $phase in all | set-up) find_installers; write_runner; write_cell ;; esac
  [ "$phase" = copy ] || run_steps "$@"
}
