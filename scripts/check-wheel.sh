#!/usr/bin/env bash
# Builds the wheel from the committed files, installs it alone, and runs it outside the checkout.
# With an argument, such as git+file:///path/to/clone, that is installed instead.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
ours=$checkout/.venv/bin/python
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

if [ $# = 0 ]; then
    mkdir source && git -C "$checkout" archive HEAD | tar -x -C source
    # As git checks them out where there are no symbolic links: each is a file that holds a path.
    find source -type l -exec sh -c 'to=$(readlink "$1") && rm "$1" && printf %s "$to" > "$1"' - {} \;
    "$ours" -m pip wheel --quiet --no-deps --wheel-dir dist ./source
    rm -r source
    set -- dist/*.whl
fi
"$ours" -m venv --without-pip env
"$ours" -m pip --python env/bin/python install --quiet --no-deps "$1"
# Borrows the dependencies, which are gigabytes. A plain path leaves the editable install unloaded.
where='import sysconfig; print(sysconfig.get_path("purelib"))'
"$ours" -c "$where" > "$(env/bin/python -c "$where")/borrowed.pth"

env/bin/python -c 'import benchfleet, sys; assert benchfleet.__file__.startswith(sys.prefix)'
env/bin/benchfleet validate
env/bin/benchfleet run --suite smoke
env/bin/benchfleet report results
env/bin/benchfleet run --models mnist,add_M1_N1_K1_cpu --scale tiny
env/bin/benchfleet bench --cpu_only --scale tiny -q -k 'eval and lstm_lm and eager'
