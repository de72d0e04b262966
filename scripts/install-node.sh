#!/bin/sh
# Installs this checkout on a cluster node, and puts it on the PATH of Ray's login shells.
# The node needs Python 3.11 or later with venv, make and a C++ compiler.
set -eu
project=$(cd "$(dirname "$0")/.." && pwd)

# An image, or an environment that the user activates, may bring its own.
if found=$(command -v benchfleet) && [ "$found" != "$project/.venv/bin/benchfleet" ]; then
    echo "benchfleet is already installed: $found"
    exit 0
fi

# The install is editable, so make has work to do only when pyproject.toml has changed.
make -C "$project" install EXTRAS="${BENCHFLEET_EXTRAS:-all}"
activation="export PATH=\"$project/.venv/bin:\$PATH\""
grep -qsxF "$activation" "$HOME/.bashrc" || printf '\n%s\n' "$activation" >> "$HOME/.bashrc"
