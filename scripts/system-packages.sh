#!/bin/sh
# Install whichever of the system packages that nerfstudio and W2M need are missing.
set -eu
python=${1:-python3}
PATH=$PATH:/sbin:/usr/sbin
missing=""
need() { missing="$missing $*"; }

"$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 13))' ||
    { echo "W2M needs Python 3.10 to 3.12. Name one: make PYTHON=/path/to/python3.11" >&2; exit 1; }
version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
"$python" -c 'import ensurepip' 2>/dev/null || need "python$version-venv"
test -e "$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" || need "python$version-dev"
command -v c++ >/dev/null || need build-essential
command -v ffmpeg >/dev/null || need ffmpeg
if [ "$(uname)" = Linux ]; then
    for pair in libusb-1.0.so.0:libusb-1.0-0 libGL.so.1:libgl1 libEGL.so.1:libegl1 \
        libglib-2.0.so.0:libglib2.0-0 libgomp.so.1:libgomp1; do
        ldconfig -p | grep -qF "${pair%:*}" || need "${pair#*:}"
    done
fi
[ -n "$missing" ] || exit 0

command -v apt-get >/dev/null || { echo "Install your system's equivalents of:$missing" >&2; exit 1; }
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
echo "Installing system packages:$missing"
$sudo apt-get update -qq
# shellcheck disable=SC2086
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $missing
