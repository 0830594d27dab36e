#!/usr/bin/env bash
# Runs Python for 64-bit Arm under QEMU, whose processor has the BF16 extension, on this checkout's source:
#
#     scripts/arm_python.sh -m pytest tests/engine/devices/cpu/test_bfloat16.py
#
# It needs Debian or Ubuntu with qemu-user. The first call unpacks Python and the dependencies into ARM_ROOT.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/..")
root=$(realpath -m "${ARM_ROOT:-$checkout/build/arm}")

if [ ! -d "$root/site" ]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    apt=(apt-get -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64
        -oDir::State::Lists="$root/apt/lists" -oDir::State::status=/dev/null -oDir::Cache="$root/apt")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    version=$(readlink "$root/usr/bin/python3")
    python3 -m pip install --quiet --target "$root/site" --only-binary=:all: --python-version "${version#python}" \
        --platform=manylinux{2014,_2_27,_2_28}_aarch64 "$checkout" pytest
fi

export PYTHONPATH="$checkout/src:$root/site" PYTHONHOME="$root/usr"
exec qemu-aarch64 -cpu "${ARM_CPU:-max}" -L "$root" "$root/usr/bin/python3" "$@"
