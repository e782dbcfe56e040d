"""What survives hard kills and a full disk."""

from collections.abc import Iterator

from benchmarks import store


def sections() -> Iterator[str]:
    yield store.survival()
