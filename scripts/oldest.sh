#!/usr/bin/env bash
# Tests the package on the oldest Python and the oldest libraries that setup.cfg accepts.
#
#   scripts/oldest.sh setup         builds the environment, unless it is up to date
#   scripts/oldest.sh test [ARGS]   runs pytest in it
#   scripts/oldest.sh sample        runs a quick sample of the tests in it
#
# It needs micromamba, since conda-forge has a small CPU build of the oldest torch. Where micromamba cannot
# provide Python, torch and uv, the exit status is 3. Any other failure is the package's own.
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/libreyolo-data-oldest
python=$prefix/bin/python
extras=(libreyolo parquet s3 tiff ultralytics)
# Tests that need any other package skip themselves.
test_tools=(albumentations "moto[server]" pytest pytest-timeout pytest-xdist)
sample=(
    tests/batch
    tests/cli/test_advice.py
    tests/datasets/test_datasets.py
    tests/datasets/test_old_libraries.py
    tests/device
    tests/doctor/test_true_findings.py
    tests/evaluation/test_use.py
    tests/formats/test_{coco,other_formats,tfrecords}.py
    tests/io/test_{bands,images,pixel_values,urls}.py
    "tests/loader/test_processes.py::test_every_task_gives_the_same_batches_cached_or_not["{forked,spawned}-pose]
    tests/test_pinned_draws.py
)

# Prints the requirements under one key of setup.cfg, one on each line.
declared() {
    sed -n "/^$1 =\$/,/^[^ ]/ s/^  *//p" setup.cfg
}

# Turns `name>=1,<2` into `name==1`.
pinned() {
    sed -E 's/>=([^,;]*)[^;]*/==\1/'
}

oldest_of() {
    declared install_requires | sed -n "s/^$1>=//p"
}

conda_packages() {
    echo "python=$(sed -n 's/^python_requires = >=//p' setup.cfg)"
    echo "pytorch=$(oldest_of torch).0=cpu*"
    echo "torchvision=$(oldest_of torchvision).0=cpu*"
    echo "uv"
}

pip_packages() {
    for key in install_requires "${extras[@]}"; do
        declared "$key" | grep -vE '^(torch|torchvision|filelock|pycocotools)>' | pinned
    done
    echo "filelock==3.16.1"   # the oldest that Ultralytics runs with
    echo "pycocotools==2.0.7" # the first with a wheel
    echo "click==8.0.0"       # the oldest that LibreYOLO accepts; an old typer fails with a new click
    echo "opencv-python-headless==$(oldest_of opencv-python)"
    printf '%s\n' "${test_tools[@]}"
}

cannot_run() {
    echo "*** THE OLDEST VERSIONS WERE NOT TESTED: $1 ***" >&2
    exit 3
}

install() {
    "$prefix/bin/uv" pip install --quiet --python "$python" "$@"
}

setup() {
    local wanted packages
    wanted=$(conda_packages && pip_packages)
    if [[ -f $prefix/built-from && $(<"$prefix/built-from") == "$wanted" ]]; then
        return
    fi
    command -v micromamba >/dev/null || cannot_run "micromamba is not installed"
    rm -rf "$prefix"
    mapfile -t packages < <(conda_packages)
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" ||
        cannot_run "micromamba could not install ${packages[*]}"
    pip_packages >"$prefix/requirements.txt"
    # Ultralytics asks for a newer cloudpickle than LibreYOLO and we do.
    grep '^cloudpickle==' "$prefix/requirements.txt" >"$prefix/overrides.txt"
    # conda's torchvision calls itself a pre-release, so uv would replace it, and torch with it.
    printf '%s\n' torch torchvision >"$prefix/excludes.txt"
    install --requirements "$prefix/requirements.txt" --overrides "$prefix/overrides.txt" \
        --excludes "$prefix/excludes.txt"
    # Both builds of OpenCV write the same files. The headless one goes last, since it needs no libGL.
    install --reinstall --no-deps "opencv-python-headless==$(oldest_of opencv-python)"
    # Old wheels of Ultralytics install their tests under the name that ours have.
    rm -rf "$prefix"/lib/python*/site-packages/tests
    echo "$wanted" >"$prefix/built-from"
}

run_pytest() {
    setup
    PYTHONPATH=$PWD "$python" -m pytest "$@"
}

case ${1:-} in
setup) setup ;;
test) run_pytest "${@:2}" ;;
sample) run_pytest --quiet "${sample[@]}" ;;
*)
    echo "Usage: scripts/oldest.sh setup | test [pytest's arguments] | sample" >&2
    exit 2
    ;;
esac
