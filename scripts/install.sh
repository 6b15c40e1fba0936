#!/bin/sh
# Installs brainbundles into .venv, at the versions in constraints.txt.
# Pass extras as the argument: scripts/install.sh clinical,label
set -eu
cd "$(dirname "$0")/.."
root=$PWD
extras=${1:-}

# uv finds or fetches the Python that .python-version names. Where it is missing, it goes into .uv.
PATH=$PATH:$root/.uv/bin
if ! command -v uv >/dev/null; then
    (cd / && python3 -m venv "$root/.uv") # in the clone, pyenv would insist on that Python too
    .uv/bin/python -m pip install --quiet uv
fi

version=$(cat .python-version)
if [ -e .venv ] && ! .venv/bin/python --version 2>/dev/null | grep -qF "Python $version."; then
    aside=.venv-$(date +%Y%m%d-%H%M%S)
    mv .venv "$aside"
    echo "The old .venv has no Python $version. It is now $aside, which you may delete." >&2
fi
[ -e .venv ] || uv venv --quiet --seed --python "$version" .venv

add() {
    uv pip install --quiet --python .venv --constraints constraints.txt --compile-bytecode "$@"
}

# On Linux, PyPI's torch is a CUDA build of several gigabytes. Without an NVIDIA GPU, try the CPU build first.
if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then
    index=${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}
    (export UV_HTTP_RETRIES=0 UV_HTTP_CONNECT_TIMEOUT=5 && add --no-deps --default-index "$index" torch 2>/dev/null) ||
        echo "PyTorch's CPU build is not to be had from $index. Taking PyPI's larger one." >&2
fi
# highdicom asks for pyjpegls, which would have to be compiled. Only the tests need it, to write JPEG-LS.
case "$extras" in
*dev*) left_out= ;;
*) left_out=pyjpegls ;;
esac
echo "$left_out" | add --excludes /dev/stdin --editable ".${extras:+[$extras]}"
case "$extras" in
*label* | *dev*) add --no-deps monailabel==0.8.5 ;;
esac
