#!/usr/bin/env bash
# Shows that the fault simulation can fail: it must find wrong rows once a safeguard is taken out.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

# replace FILE OLD NEW, in the copy. OLD must be there exactly once.
replace() {
    local text rest
    text=$(<"$copy/$1")
    rest=${text#*"$2"}
    if [[ $rest == "$text" || $rest == *"$2"* ]]; then
        echo "the patch no longer applies: $1 must hold this once: $2" >&2
        exit 2
    fi
    printf '%s\n' "${text%%"$2"*}$3$rest" >"$copy/$1"
}

without_exactly_once_offset() {
    replace src/client/write_api.rs '"ExactlyOnceMode": !self.is_streaming()' '"ExactlyOnceMode": false'
    replace src/write/stream.rs 'None => Safeguard::Spool(Spool::new(may_be_taken))' \
        'None => Safeguard::ExactlyOnce { token: String::new() }'
    replace src/write/stream.rs 'if retry.in_doubt() {' 'if false {'
}

without_end_marker_check() {
    replace src/read/ipc.rs '|range| body.read(range))?.ok_or_else(cut_short)?' \
        '|range| body.read(range))?.unwrap_or((Buffer::default(), 0..0))'
}

for mutation in without_exactly_once_offset without_end_marker_check; do
    git ls-files -z | xargs -0 tar -c | tar -xm -C "$copy"
    # Under a version of its own, a mutant shares the dependencies' build and never passes for the crate.
    replace Cargo.toml $'[workspace.package]\nversion = "' $'[workspace.package]\nversion = "99'
    replace Cargo.toml 'members = ["py-polars-plugin"]' 'members = []'
    $mutation
    if "${CARGO:-cargo}" test --all-features --manifest-path "$copy/Cargo.toml" \
        --test integration simulation:: >"$copy/log" 2>&1; then
        echo "$mutation: the simulation passed, so it does not guard this" >&2
        exit 1
    fi
    if ! found=$(grep -m1 'wrong rows: ' "$copy/log"); then
        cat "$copy/log" >&2
        echo "$mutation: it failed, but not on wrong rows" >&2
        exit 1
    fi
    echo "$mutation: caught by $found"
done
