#!/bin/sh
# Usage: conda-front.sh REAL_PROGRAM ARGUMENT...
# Runs conda or micromamba with the versions of CI's log, or without them if it cannot have those.
pins=$(dirname "$(dirname "$0")")/conda-pins.yml
case "$2 $3" in
  "create "* | "install "* | "update "* | "env create" | "env update")
    if [ -s "$pins" ] && [ -z "${CIREPLAY_NO_PINS:-}" ]; then
      if CONDARC=$pins "$@"; then
        exit 0
      fi
    fi
    ;;
esac
exec "$@"
