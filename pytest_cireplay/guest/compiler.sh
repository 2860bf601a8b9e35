#!/bin/bash
# Stands in for a C or C++ compiler under that compiler's name, and has ccache keep what it compiles.
own=${0%/*} name=${0##*/}
real=$(PATH=${PATH##*"$own":} type -P "$name")
[[ -n $real && $real != "$0" ]] || real=/usr/bin/$name

export CCACHE_DIR=/var/cache/cireplay/ccache CCACHE_MAXSIZE=2G CCACHE_NOHASHDIR=1
# A checkpoint has to see each header being read, however new or well known it is.
export CCACHE_NOINODECACHE=1 CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime
# torch's build starts the machine's ccache, whose cache does not last, and which would switch ours off.
unset CCACHE_DISABLE
[[ " $* " == *" -c "* && -w $CCACHE_DIR && -L $own/../ccache ]] || exec "$real" "$@"
ccache=$(readlink "$own/../ccache")
export CCACHE_EXTRAFILES=$own/../headers

# Each build environment has torch's or numpy's headers at another path, so that ccache would never hit.
# A descriptor gives them one path, and is private to this process.
alias=/proc/self/fd/9 packages= rules= previous= keeps_paths= arguments=()
for argument; do
  case $argument in
    # Later programs look for the headers by the paths that these write down.
    --coverage | -coverage | -ftest-coverage | -fcoverage-mapping | *-header | -Wp,-M* | @*) keeps_paths=1 ;;
  esac
  [[ $previous == -MF ]] && rules=$argument
  option=$argument
  [[ $previous == -I || $previous == -isystem ]] && option=$previous$argument
  previous=$argument
  if [[ $option =~ ^(-I|-isystem)(/.*/site-packages)/ ]]; then
    packages=${packages:-${BASH_REMATCH[2]}}
    argument=${argument/"$packages"/$alias}
  fi
  arguments+=("$argument")
done
[[ -z $rules && " $* " == *" -M"* ]] && keeps_paths=1
if [[ -n $keeps_paths || ! -d $packages || $packages == *[^[:alnum:]/._+-]* ]]; then
  exec "$ccache" "$real" "$@"
fi
{ messages=$("$ccache" "$real" "${arguments[@]}" 2>&1 >&3 9<"$packages"); } 3>&1
code=$?
[[ -z $messages ]] || printf '%s\n' "${messages//$alias/$packages}" >&2
[[ ! -f $rules ]] || sed -i "s|$alias|$packages|g" "$rules"
exit $code
