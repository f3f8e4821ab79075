#!/bin/sh
# Usage: mounts.sh [SOURCE TARGET]... -- COMMAND [ARGUMENT]...
#
# The inside of `with_mounts`, which runs it in a new mount namespace. Without --no-mtab, mount would
# keep notes in the machine's /run.
set -eu

# Makes a mount point at $2 that suits $1.
make_room() {
    if [ -d "$1" ]; then mkdir -p "$2"; else mkdir -p "${2%/*}" && touch "$2"; fi
}

bind() {
    mount --no-mtab --no-canonicalize --rbind "$1" "$2"
}

# Covers a folder with a tmpfs that shows the same entries, so that what is added to it stays private.
cover() (
    # The working folder remains the one underneath.
    cd "$1"
    mount --no-mtab -t tmpfs tmpfs "$1"
    for entry in * .[!.]*; do
        if [ -L "$entry" ]; then
            cp -P "./$entry" "$1/"
        elif [ -e "$entry" ]; then
            make_room "./$entry" "$1/$entry"
            bind "./$entry" "$1/$entry"
        fi
    done
)

place() (
    target=$(realpath -m "$2")
    existing=$target
    until [ -e "$existing" ]; do existing=$(dirname "$existing"); done
    if [ "$existing" = / ]; then
        echo "cannot mount at $2: nothing can be added to / in private" >&2
        exit 1
    elif [ "$existing" != "$target" ]; then
        cover "$existing"
        make_room "$1" "$target"
    fi
    bind "$1" "$target"
)

while [ "$1" != -- ]; do
    place "$1" "$2"
    shift 2
done
shift
exec "$@"
