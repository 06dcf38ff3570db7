"""Finds names that fall in one slot of a table. The hash is that of src/base/text.c."""

import numpy as np

SLOTS = 4096  # and so they collide in any smaller table too


def _mix(hashes, words):
    hashes = (hashes ^ words) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> np.uint64(32)


def _slots_of(words, size):
    """For names of under 8 bytes, each read as one big-endian number."""
    zero = np.zeros(1, np.uint64)
    return _mix(_mix(_mix(zero, np.uint64(size)), words), zero) % np.uint64(SLOTS)


def slot_of(name):
    data = name.encode()
    return int(_slots_of(np.uint64(int.from_bytes(data, "big")), len(data))[0])


def colliding(count, slot=0):
    """Names of seven letters, from a to p."""
    ends = np.zeros(1, np.uint64)
    for _ in range(4):
        ends = (ends[:, None] << np.uint64(8) | np.arange(97, 113, dtype=np.uint64)).ravel()
    names = []
    for start in ends[:4096] & np.uint64(0xFFFFFF):
        words = start << np.uint64(32) | ends
        found = words[_slots_of(words, 7) == slot % SLOTS]
        names += [int(word).to_bytes(7, "big").decode() for word in found]
        if len(names) >= count:
            break
    return names[:count]
