#!/bin/sh
# Configures an image like a GitHub-hosted Ubuntu runner. Run it as root, with network access.
# Exit code 75 means that apt's packages are missing and all else is configured. Running it again is safe.
set -eu
umask 022
export PATH="$PATH:/usr/sbin:/sbin" DEBIAN_FRONTEND=noninteractive LC_ALL=C

library=/usr/local/lib/runner-profile
exit_code=0

has_command() { command -v "$1" >/dev/null 2>&1; }

# Usage: set_entry FILE KEY LINE. The line comes first, so it wins over an account with the same id.
set_entry() {
  other_lines=$(grep -v "^$2" "$1" 2>/dev/null) || true
  printf '%s\n' "$3" ${other_lines:+"$other_lines"} >"$1"
}

# Usage: write_launcher NAME SCRIPT. It is no symlink, because steps overwrite files in /usr/local/bin.
write_launcher() {
  rm -f "/usr/local/bin/$1"
  printf '#!/bin/sh\nexec %s %s "$@"\n' "$library/$2" "$1" >"/usr/local/bin/$1"
  chmod 777 "/usr/local/bin/$1"
}

create_user() {
  shell=/bin/sh
  [ ! -x /bin/bash ] || shell=/bin/bash
  # With `x` as the password, PAM would require an entry in /etc/shadow, which minimal images lack.
  set_entry /etc/passwd runner: "runner:*:1001:1001::/home/runner:$shell"
  set_entry /etc/group runner: runner:x:1001:
  mkdir -p /home/runner/work /etc/sudoers.d
  chown -R 1001:1001 /home/runner

  set_entry /etc/environment DEBIAN_FRONTEND= DEBIAN_FRONTEND=noninteractive
  set_entry /etc/environment ACCEPT_EULA= ACCEPT_EULA=Y
  rm -f /etc/sudoers.d/runner
  cat >/etc/sudoers.d/runner <<'EOF'
# A container's host name may not resolve.
Defaults !fqdn
Defaults env_file=/etc/environment
# A runner needs no proxy or private certificate, but this machine may.
Defaults env_keep += "http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY"
Defaults env_keep += "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO CIREPLAY_UV"
runner ALL=(ALL:ALL) NOPASSWD: ALL
EOF
  chmod 440 /etc/sudoers.d/runner
}

configure_apt() {
  mkdir -p /etc/apt/apt.conf.d
  cat >/etc/apt/apt.conf.d/90runner-profile <<'EOF'
APT::Get::Assume-Yes "true";
APT::Get::Always-Include-Phased-Updates "true";
Acquire::Retries "1";
Acquire::http::Timeout "15";
Acquire::https::Timeout "15";
Acquire::Languages "none";
DPkg::Options { "--force-confdef"; "--force-confold"; "--force-unsafe-io"; };
APT::Update::Post-Invoke-Success { "touch /var/lib/apt/update-stamp 2>/dev/null || true"; };
EOF
  cat >"$library/apt" <<'EOF'
#!/bin/sh
# Usage: apt NAME ARGUMENT... Runs apt or apt-get. Mirrors delete superseded packages, so old lists are updated first.
name=$1
shift
export DEBIAN_FRONTEND="${DEBIAN_FRONTEND:-noninteractive}"
case " $* " in
  *" install "* | *" reinstall "* | *" build-dep "* | *" satisfy "* | *upgrade" "*)
    if [ "$(id -u)" = 0 ] && [ -z "$(find /var/lib/apt/update-stamp -mmin -1440 2>/dev/null)" ]; then
      /usr/bin/apt-get -qq update </dev/null >&2
    fi
    ;;
esac
exec "/usr/bin/$name" "$@"
EOF
  chmod 755 "$library/apt"
  write_launcher apt-get apt
  [ ! -x /usr/bin/apt ] || write_launcher apt apt
}

install_common_tools() {
  packages=
  for name in sudo git curl wget jq zip unzip make patch file bzip2 zstd mount; do
    has_command "$name" || packages="$packages $name"
  done
  has_command xz || packages="$packages xz-utils"
  has_command ps || packages="$packages procps"
  has_command lsb_release || packages="$packages lsb-release"
  [ -e /usr/share/zoneinfo/UTC ] || packages="$packages tzdata"
  [ -e /etc/services ] || packages="$packages netbase"
  [ -e /etc/ssl/certs/ca-certificates.crt ] || packages="$packages ca-certificates"

  # Without Error-Mode, an unreachable mirror is only a warning.
  /usr/bin/apt-get -qq -o APT::Update::Error-Mode=any -o Acquire::Retries::Delay=false update || exit_code=75
  # shellcheck disable=SC2086
  /usr/bin/apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends $packages </dev/null || exit_code=75
  /usr/bin/apt-get clean
  [ "$exit_code" = 0 ] || rm -f /var/lib/apt/update-stamp
}

# Columns: commands, apt's packages, and conda-forge's package where apt's is much older than a runner's.
write_tool_table() {
  case $(sed -n 's/^VERSION_ID=//p' /etc/os-release 2>/dev/null) in
    *20.04* | *22.04*) node=22 java=11 ;;
    *24.04*) node=22 java=17 ;;
    *) node=24 java=25 ;;
  esac
  cat >"$library/tools" <<EOF
node,npm,npx nodejs,npm nodejs=$node
cargo,rustc,rustdoc,rustfmt,cargo-fmt,cargo-clippy cargo,rustc,rustfmt,rust-clippy rust
java,javac,jar,keytool default-jdk-headless openjdk=$java
go,gofmt golang-go go-nocgo
cmake,ctest,cpack cmake cmake
cc,gcc,c++,g++ gcc,g++,libc6-dev
ar,as,ld,nm,objdump,ranlib,readelf,strings,strip binutils
clang,clang++ clang
gfortran gfortran
ninja ninja-build
autoconf,autoreconf,automake,aclocal,libtoolize autoconf,automake,libtool
pkg-config pkg-config
ruby,gem ruby
Xvfb,xvfb-run xvfb,xauth
add-apt-repository,apt-add-repository software-properties-common
locale-gen locales
gpg gnupg
ssh,scp,ssh-agent,ssh-add,ssh-keygen,ssh-keyscan openssh-client
ip,ss iproute2
ping iputils-ping
nc netcat-openbsd
netstat,ifconfig net-tools
dig,nslookup dnsutils
7z p7zip-full
getfacl,setfacl acl
EOF
  for name in bison brotli fakeroot flex gh git-lfs lz4 m4 parallel patchelf pigz rsync shellcheck sqlite3 swig tree; do
    echo "$name $name" >>"$library/tools"
  done
}

write_tool_installer() {
  cat >"$library/conda_install.py" <<'EOF'
"""Usage: conda_install.py SPEC PREFIX CACHE. Installs a package from conda-forge."""
import asyncio, os, pathlib, sys
import rattler

async def install_package(spec, prefix, cache):
    gateway = rattler.Gateway(cache_dir=cache / "repodata")
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], gateway=gateway, virtual_packages=virtual_packages)
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)

asyncio.run(install_package(sys.argv[1], *map(pathlib.Path, sys.argv[2:])))
os._exit(0)  # rattler's threads can crash the interpreter's shutdown.
EOF
  cat >"$library/run-tool" <<'EOF'
#!/bin/sh
# Usage: run-tool NAME ARGUMENT... Runs a program that a hosted runner has, and installs it on first use.
name=$1 library=${0%/*}
shift
while read -r commands apt_packages conda_spec; do
  case ,$commands, in *",$name,"*) break ;; esac
done <"$library/tools"
prefix=/opt/runner-tools/${commands%%,*}

exec_if_installed() {
  for directory in /usr/bin /usr/sbin /bin /sbin; do
    [ ! -x "$directory/$name" ] || exec "$directory/$name" "$@"
  done
  [ -e "$prefix/complete" ] || return 0
  [ "$name" != npm ] || export npm_config_prefix="${npm_config_prefix:-${NPM_CONFIG_PREFIX:-/usr/local}}"
  exec "$prefix/bin/$name" "$@"
}

install_from_conda() {
  uv=${CIREPLAY_UV:-/opt/hostedtoolcache/cireplay/uv}
  [ -n "$conda_spec" ] && [ -x "$uv" ] || return
  cache=$(mktemp -d) && rm -rf "$prefix" || return
  # The job's date limit applies to the job's packages, and not to this client.
  "$uv" tool run --quiet --exclude-newer 2999-01-01 --from py-rattler \
    python -I "$library/conda_install.py" "$conda_spec" "$prefix" "$cache" && touch "$prefix/complete"
  rm -rf "$cache"
  [ -e "$prefix/complete" ]
}

install_from_apt() {
  [ -x /usr/bin/apt-get ] || return
  # shellcheck disable=SC2046
  set -- "$library/apt" apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends \
    $(echo "$apt_packages" | tr , ' ')
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

exec_if_installed "$@"
# pip asks for rustc's version only for its User-Agent header, with a timeout of 0.5 s.
if [ "$name $*" = "rustc --version" ] && tr '\0' '\n' <"/proc/$PPID/cmdline" |
  grep -Eq '(^|/)pip(3[.0-9]*|-compile|-sync)?$|pip-runner|run_module\(.pip'; then
  exit 127
fi
# A package's own scripts may call a tool while the lock is held.
[ -z "${RUNNER_PROFILE_INSTALLING:-}" ] || exit 127
output=$(
  exec 2>&1 </dev/null 9<"$library/tools"
  export RUNNER_PROFILE_INSTALLING=1
  cd / && umask 022
  ! command -v flock >/dev/null || flock 9
  [ -e "$prefix/complete" ] || install_from_conda || install_from_apt
)
exec_if_installed "$@"
printf '%s\n' "$output" | tail -n 10 >&2
echo "$name: command not found. A hosted runner has it, but installing it failed." >&2
exit 127
EOF
  chmod 755 "$library/run-tool"
}

write_tool_launchers() {
  while read -r commands _ conda_spec; do
    [ -x /usr/bin/apt-get ] || [ -n "$conda_spec" ] || continue
    for name in $(echo "$commands" | tr , ' '); do
      has_command "$name" || write_launcher "$name" run-tool
    done
  done <"$library/tools"
}

open_directories() {
  mkdir -p /opt/hostedtoolcache /opt/runner-tools /usr/local/lib/node_modules /usr/share
  # A runner's files there are world-writable too, but changing a file's mode would copy it into this layer.
  find /opt /usr/share /usr/local/bin /usr/local/lib/node_modules -xdev -type d -exec chmod a+rwx {} +
}

mkdir -p "$library" /usr/local/bin
create_user
if [ -x /usr/bin/apt-get ]; then
  configure_apt
  install_common_tools
fi
[ -e /etc/pip.conf ] || printf '[global]\nbreak-system-packages = true\n' >/etc/pip.conf
[ -e /etc/gitconfig ] || printf '[safe]\n\tdirectory = *\n' >/etc/gitconfig
write_tool_table
write_tool_installer
write_tool_launchers
open_directories
[ "$exit_code" = 0 ] || echo "The runner profile is incomplete: apt could not fetch its lists or packages." >&2
exit "$exit_code"
