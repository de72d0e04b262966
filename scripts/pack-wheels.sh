#!/usr/bin/env bash
# Fills wheels/ with what `--executor local` needs beside torch, for a host with no network.
# Usage: pack-wheels.sh PYTHON [ITS_VERSION [ITS_MACHINE]], such as: python3 3.12 aarch64
set -euo pipefail
cd "$(dirname "$0")/.."
version=${2:-$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])')}
machine=${3:-$(uname -m)}
most_mib=60

rm -rf wheels
# uv is left out: it installs packages, which needs a network.
# Later releases of pyarrow alone are nearly at the limit.
"$1" -m pip download --quiet --dest wheels --only-binary :all: --python-version "$version" \
    --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" \
    chardet click cloudpickle filelock nvidia-ml-py packaging psutil \
    'pyarrow==20.*' pydantic pyyaml rich
mib=$(du --apparent-size --summarize --block-size 1M wheels | cut -f 1)
echo "wheels/ has $mib MiB, for Python $version on $machine"
[ "$mib" -lt "$most_mib" ] || { echo "that is not under $most_mib MiB" >&2; exit 1; }
