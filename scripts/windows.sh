#!/usr/bin/env bash
# Runs Windows' CPython, with Windows' wheels, under Wine on Debian 12.
#
#   windows.sh setup            install Wine, Python and the test requirements of setup.cfg
#   windows.sh test [ARGS]      run pytest: the whole suite, unless ARGS choose tests
#   windows.sh sample           run a sample of the tests, in about a minute
#   windows.sh python ARGS      run Python in the working folder, with this checkout on its path
#
# All but Wine is kept in $WIN_HOME. `setup` needs micromamba, and root if Wine is missing.
# It exits with 3 if it cannot install something.
set -euo pipefail

REPO=$(cd "$(dirname "$0")/.." && pwd)
WIN_HOME=${WIN_HOME:-$HOME/.cache/libreyolo-data-windows}
PYTHON_VERSION=3.12
PYTHON=$WIN_HOME/python
PACKAGES=$PYTHON/Lib/site-packages
TOOLS=$WIN_HOME/tools/bin
WINE=/usr/lib/wine/wine64
WINE_SERVER=/usr/lib/wine/wineserver64
TEMP_ON_C=users/$(id -un)/Temp

SAMPLE=(
    tests/test_windows.py
    tests/cli/test_show.py
    tests/io/test_urls.py
    tests/io/test_web.py::test_a_signature_need_only_be_good_for_its_archive
    tests/io/test_archives.py::test_an_archive_is_converted_split_and_checked
    tests/io/test_archives.py::test_the_loader_gives_the_batches_of_the_folder
    tests/loader/test_processes.py::test_a_bad_image_raises_in_the_caller_or_is_skipped
    tests/converting/test_split_command.py
)

export WINEPREFIX=$WIN_HOME/prefix WINEARCH=win64 WINEDEBUG=-all
# Off: the downloads of Mono and Gecko, WMI (it aborts Python's `platform`), and the debugger.
export WINEDLLOVERRIDES="mscoree,mshtml,wbemprox,winedbg.exe="

cannot_install() {
    echo "WINDOWS IS NOT TESTED: could not install $1." >&2
    exit 3
}

windows_path() {
    printf 'Z:%s' "${1//\//\\}"
}

# Started by Python, Wine's services would hold its pipe open after it has ended.
start_wine() {
    if "$WINE_SERVER" -p60 </dev/null >/dev/null 2>&1; then
        "$WINE" wineboot </dev/null >/dev/null 2>&1
    fi
}

install_wine() {
    if [ -x "$WINE" ] && command -v x86_64-w64-mingw32-ld >/dev/null; then
        return
    fi
    apt-get update -qq || return
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq --no-install-recommends \
        wine wine64 binutils-mingw-w64-x86-64
}

install_python() {
    if [ -e "$PYTHON/python.exe" ]; then
        return
    fi
    micromamba create -y -q -r "$WIN_HOME/mamba" -p "$PYTHON" --platform win-64 -c conda-forge "python=$PYTHON_VERSION"
}

# pip would judge `sys_platform` by this machine. uv judges it by the target.
install_uv() {
    if [ -x "$TOOLS/uv" ]; then
        return
    fi
    python3 -m venv "$WIN_HOME/tools" || return
    "$TOOLS/pip" install -q uv
}

requirements() {
    python3 - "$REPO/setup.cfg" <<'PYTHON'
import configparser
import sys

config = configparser.ConfigParser()
config.read(sys.argv[1])
print(config["options"]["install_requires"])
print(config["options.extras_require"]["test"])
PYTHON
}

# What is built here would be built for Linux. pyftpdlib has no wheel, but is pure Python.
install_packages() {
    requirements | UV_SYSTEM_CERTS=1 UV_PYTHON_DOWNLOADS=never "$TOOLS/uv" pip install -q -r - \
        --python "$TOOLS/python" --python-platform windows --python-version "$PYTHON_VERSION" \
        --only-binary :all: --no-binary pyftpdlib --target "$PACKAGES"
}

make_prefix() {
    mkdir -p "$WINEPREFIX" || return
    start_wine
    "$WINE" winecfg -v win10 </dev/null >/dev/null 2>&1
}

# Rust extensions need ProcessPrng, and Wine 8 has only its older twin.
add_process_prng() {
    local library=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
    if [ -e "$library" ]; then
        return
    fi
    printf 'LIBRARY bcryptprimitives\nEXPORTS\nProcessPrng = advapi32.SystemFunction036\n' >"$WIN_HOME/prng.def"
    x86_64-w64-mingw32-as -o "$WIN_HOME/empty.o" /dev/null
    x86_64-w64-mingw32-ld -shared -e 0 -o "$library" "$WIN_HOME/empty.o" "$WIN_HOME/prng.def"
}

# Wine 8 lacks CopyFile2, and the call behind os.getppid, which the workers of torch's DataLoader make.
add_site_customization() {
    cat >"$PACKAGES/sitecustomize.py" <<'PYTHON'
import _winapi
import os

del _winapi.CopyFile2
os.getppid = lambda: __import__("psutil").Process().ppid()
PYTHON
}

setup() {
    mkdir -p "$WIN_HOME"
    install_wine || cannot_install "Wine with apt"
    install_python || cannot_install "Windows' Python with micromamba"
    install_uv || cannot_install "uv with pip"
    install_packages || cannot_install "Windows' wheels with uv"
    make_prefix || cannot_install "a Wine prefix"
    add_process_prng
    add_site_customization
}

run_python() {
    if [ ! -e "$PACKAGES/sitecustomize.py" ]; then
        echo "Run \`$0 setup\` first." >&2
        exit 2
    fi
    start_wine
    # Microsoft's runtimes come with conda's Python. Wine's own lack `crealf`, and crash in torch.
    WINEDLLOVERRIDES+=";ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b"
    WINEPATH="$(windows_path "$PYTHON");$(windows_path "$PYTHON/Library/bin")"
    PYTHONPATH=$(windows_path "$REPO")
    export WINEPATH PYTHONPATH PYTHONPYCACHEPREFIX='C:\pycache'
    export YOLO_CONFIG_DIR=C:/$TEMP_ON_C YOLO_OFFLINE=1 NO_ALBUMENTATIONS_UPDATE=1
    export KMP_AFFINITY=disabled # Intel's OpenMP asks Wine about NUMA, and gives up
    # Under Wine, Python cannot start with a file as a standard stream, but it can with a pipe.
    true | "$WINE" "$PYTHON/python.exe" "$@" 2>&1 | cat
}

run_tests() {
    cd "$REPO"
    # pytest would take minutes to delete an earlier run's files through Wine.
    trap 'rm -rf "$WINEPREFIX/drive_c/pytest-$$"' EXIT
    # Under Wine, each process takes many seconds to import torch. On Windows a timeout ends the whole run.
    run_python -m pytest -p no:cacheprovider --basetemp "C:/pytest-$$" --timeout 1800 "$@"
}

case ${1:-} in
setup) setup ;;
test) run_tests "${@:2}" ;;
sample) run_tests -q "${SAMPLE[@]}" "${@:2}" ;;
python) run_python "${@:2}" ;;
*)
    sed -n '2,10s/^# \?//p' "$0" >&2
    exit 2
    ;;
esac
