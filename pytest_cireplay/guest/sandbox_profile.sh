#!/bin/sh
# Applies the runner profile in a sandbox, where one user owns every file. Its exit code is that of profile.sh.
sh "${0%/*}/profile.sh"
exit_code=$?
set -e

# The real sudo needs a second user id.
rm -f /usr/bin/sudo
ln -s /cireplay/control/bin/sudo /usr/bin/sudo
# Modes take over from ownership: without sudo, the runner cannot write where it could not in CI.
find /etc /usr /var -xdev -type d ! -perm -o+w -exec chmod u-w {} +
find /etc -xdev -type f ! -perm -o+w -exec chmod u-w {} +
exit "$exit_code"
