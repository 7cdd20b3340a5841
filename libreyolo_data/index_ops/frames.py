"""Finding a video's frames: images that follow each other by the numbers in their names, and look alike."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from ..io.locations import folder_of
from .hashes import ImageHashes, differing_bits

_FRAME_DISTANCE = 12  # the most bits in which the hashes of two neighbouring frames differ
_PROBED_STEPS = 16  # of one folder's series, to tell whether all of it is worth decoding
_LEAST_ALIKE = 2  # among those, since two photos may look alike by chance
_NUMBER = re.compile(r"[0-9]{1,100}")

Step = tuple[list[int], list[int]]  # the samples of one name, and those of the next


def numbers_in(stem: str) -> list[int]:
    """Return the numbers in a name, by which frames are put in order."""
    return [int(digits) for digits in _NUMBER.findall(stem)]


def neighbouring_frames(names: list[str], stems: list[str], hashes: ImageHashes) -> list[tuple[int, int]]:
    """Return the pairs of samples of which the second follows the first in a video.

    A series is the stems that differ only in their numbers. Of a series of photos, only a few are decoded.
    """
    rows_of: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for row, (name, stem) in enumerate(zip(names, stems)):
        rows_of[_NUMBER.sub("0", stem), folder_of(name)].append(row)
    steps_of = {place: _steps(rows, stems) for place, rows in rows_of.items()}
    probes = {place: steps[:: len(steps) // _PROBED_STEPS + 1] for place, steps in steps_of.items() if steps}
    _decode(itertools.chain.from_iterable(probes.values()), hashes)

    steps: list[Step] = []
    frames_of: defaultdict[str, list[int]] = defaultdict(list)
    for (series, folder), probed in probes.items():
        alike = sum(bool(_alike(step, hashes)) for step in probed)
        if alike >= min(_LEAST_ALIKE, len(probed)):
            steps += steps_of[series, folder]
            frames_of[series] += rows_of[series, folder]
    for rows in frames_of.values():  # an earlier split may have put a video into several folders
        steps += _steps(rows, stems)
    _decode(steps, hashes)
    return [pair for step in steps for pair in _alike(step, hashes)]


def _steps(rows: list[int], stems: list[str]) -> list[Step]:
    rows_of: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        rows_of[stems[row]].append(row)
    in_order = sorted(rows_of, key=lambda stem: (numbers_in(stem), stem))
    return [(rows_of[stem], rows_of[following]) for stem, following in itertools.pairwise(in_order)]


def _decode(steps: Iterable[Step], hashes: ImageHashes) -> None:
    """Hash the images of all `steps` in one go, which uses every core."""
    hashes.of([row for step in steps for rows in step for row in rows])


def _alike(step: Step, hashes: ImageHashes) -> list[tuple[int, int]]:
    """Pair each sample with the one that is most like it under the next name, if they are alike enough."""
    rows, following = step
    candidates = hashes.of(following)
    pairs = []
    for row, own in zip(rows, hashes.of(rows)):
        distances = differing_bits(candidates, own)
        if own and distances.min() <= _FRAME_DISTANCE:  # the hash 0 says nothing about an image
            pairs.append((row, following[distances.argmin()]))
    return pairs
