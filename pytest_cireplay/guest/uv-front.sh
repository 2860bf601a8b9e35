#!/bin/sh
# Usage: uv-front.sh PYTHON REAL_UV ARGUMENT...
# Starts uv, through the probe where the command installs or resolves.
control=$(dirname "$(dirname "$0")") python=$1 uv=$2
shift 2
case " $* " in
  " tool "*) [ -n "${UV_CONFIG_FILE:-}" ] || export UV_CONFIG_FILE="$control/uv-for-tools.toml" ;;
  " pip list "* | " pip freeze "* | " pip show "*) ;;
  *" pip "* | *" python install "* | *" sync "* | *" add "* | *" remove "*)
    start='import sys; sys.path.insert(0, sys.argv.pop(1)); from _cireplay_probe.uv_command import main; sys.exit(main(sys.argv[1], sys.argv[2:]))'
    exec "$python" -I -S -c "$start" "$control" "$uv" "$@"
    ;;
esac
exec "$uv" "$@"
