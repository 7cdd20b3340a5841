"""The exceptions, the record of one thing wrong with a dataset, and the error for a mistyped option."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

LISTED_PROBLEMS = 20
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these in a file's name

# What Ultralytics, LibreYOLO, torch and torchvision call our options.
_OTHER_SPELLINGS = {
    "augment": ("transform", "transforms", "augmentation", "hyp"),
    "batch_size": ("batch", "bs"),
    "colour": ("hsv_prob",),
    "dataset": ("data",),
    "distributed": ("rank", "world_size", "num_replicas"),
    "dtype": ("half", "precision"),
    "epochs": ("max_epochs", "num_epochs"),
    "close_mosaic": ("no_aug_epochs",),
    "degrees": ("rotate", "rotation"),
    "greyscale": ("gray", "grey"),
    "hflip": ("fliplr", "flip", "flip_prob", "horizontal_flip", "mirror"),
    "hue": ("hsv_h",),
    "imgsz": ("img_size", "image_size", "input_size", "size"),
    "mixup": ("mixup_prob",),
    "mosaic": ("mosaic_prob",),
    "normalize": ("mean", "std"),
    "randaugment": ("auto_augment",),
    "sampler": ("batch_sampler",),
    "saturation": ("hsv_s",),
    "scale": ("mosaic_scale",),
    "seed": ("generator", "random_state"),
    "source": ("data", "root", "path"),
    "split": ("mode", "image_set", "train"),
    "swap_rb": ("bgr",),
    "transforms": ("target_transform",),
    "value": ("hsv_v",),
    "vflip": ("flipud", "vertical_flip"),
    "workers": ("num_workers", "n_workers"),
}
# Options of other loaders that have no twin here: our nearest option, and what to know.
_NO_TWIN = {
    "collate_fn": ("batch_size", "Leave it out: the loader makes each `Batch` itself."),
    "multiprocessing_context": ("processes", "Leave it out: `processes` chooses the kind of workers."),
    "persistent_workers": ("workers", "Leave it out: `workers` stay between passes."),
    "pin_memory": ("device", 'Leave it out: with device="cuda", batches are pinned and copied for you.'),
    "prefetch_factor": ("workers", "Leave it out: the number of batches ahead follows from `workers`."),
    "rect": ("imgsz", "Pass imgsz=(height, width), or imgsz=None for each image's own size."),
    "worker_init_fn": ("seed", "Leave it out: every draw follows from `seed`."),
}


@dataclass(frozen=True, slots=True)
class Problem:
    """Something that was skipped, clipped or refused, and where it is."""

    file: str
    line: int | None  # from 1; None where the cause is the whole file, or the format has no lines
    cause: str
    kind: str = ""  # a stable id such as "labels.syntax"
    fatal: bool = False  # the dataset opens only with on_error="skip"
    image: str | None = None  # the sample it belongs to, as in `dataset.files`

    def __str__(self) -> str:
        text = f"{self.file}{'' if self.line is None else f':{self.line}'}: {self.cause}"
        return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


class DataError(Exception):
    """The base of every error about a dataset's files."""


class DatasetNotFoundError(DataError, FileNotFoundError):
    """A dataset, one of its splits or all of its labels cannot be found."""


class EmptySplitError(DatasetNotFoundError):
    """A split names something that holds no images."""


class ConfigError(DataError, ValueError):
    """A dataset's description is unreadable, contradictory or ambiguous."""


class LabelError(DataError, ValueError):
    """Labels are malformed, or do not fit their image. `kind` is the id of a `Problem` about one sample."""

    def __init__(self, message: str, kind: str = "targets.invalid") -> None:
        super().__init__(message)
        self.kind = kind


class ImageError(DataError, OSError):
    """An image cannot be read or decoded."""


class DownloadError(DataError, OSError):
    """A download failed, or what it brought is refused."""


class LossError(DataError, ValueError):
    """A conversion would lose part of the labels. `counts` says what, and how much."""

    def __init__(self, message: str, counts: dict[str, int] | None = None) -> None:
        super().__init__(message)
        self.counts = counts or {}


class DataWarning(UserWarning):
    """Something was clipped, left out or assumed; `dataset.problems` has the list."""


def list_problems(problems: Sequence[Problem], limit: int = LISTED_PROBLEMS) -> str:
    """Return the first `limit` problems, one per line, and a count of the rest."""
    lines = [f"  {problem}" for problem in problems[:limit]]
    if len(problems) > limit:
        lines.append(f"  ... and {len(problems) - limit} more")
    return "\n".join(lines)


def nearest_name(name: str, known: Iterable[str], cutoff: float) -> str | None:
    """Return the one of `known` that is spelled most like `name`, if their likeness (0..1) reaches `cutoff`.

    Letter case and separators do not count, and the same letters in another order always match.
    """
    letters = _letters(name)
    by_letters = {_letters(each): each for each in known}
    shuffled = [each for each in by_letters if sorted(each) == sorted(letters)]
    matches = shuffled or difflib.get_close_matches(letters, by_letters, 1, cutoff)
    return by_letters[matches[0]] if matches else None


def _letters(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


def unknown_option(
    owner: str, name: str, known: Collection[str], elsewhere: Mapping[str, Collection[str]] | None = None
) -> TypeError:
    """Return the error for an option `name` that `owner` lacks. It names the nearest one that exists.

    Args:
        known: The options of `owner`.
        elsewhere: Options that users may look for here, by where they are passed.
    """
    start = f"{owner} has no option `{name}`."
    if name in _NO_TWIN and _NO_TWIN[name][0] in known:
        return TypeError(f"{start} {_NO_TWIN[name][1]}")
    advice: dict[str, str] = {}  # by spelling; the first meaning of a spelling wins
    for place, options in {"": known, **(elsewhere or {})}.items():
        for option in options:
            advice.setdefault(
                option, f"Pass `{option}` to {place}." if place else f"Did you mean `{option}`?"
            )
    for option in list(advice):
        for spelling in _OTHER_SPELLINGS.get(option, ()):
            advice.setdefault(spelling, advice[option])
    if nearest := nearest_name(name, advice, cutoff=0.7):
        return TypeError(f"{start} {advice[nearest]}")
    return TypeError(f"{start} Its options are {', '.join(known)}.")


def option_names(function: Callable[..., Any]) -> list[str]:
    """Return the names that `function` declares as keywords."""
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY))
    return [each.name for each in named if each.name not in ("self", "cls")]


def checks_options(
    *, passes_to: Callable[..., Any] | None = None, elsewhere: Mapping[str, Collection[str]] | None = None
) -> Callable[[Function], Function]:
    """Make a function raise `unknown_option` for a keyword that it lacks. Its signature stays as it is.

    Args:
        passes_to: What the function hands its `**options` to.
        elsewhere: As for `unknown_option`.
    """

    def decorate(function: Function) -> Function:
        owner = function.__qualname__.removesuffix(".__init__")
        passed_on = option_names(passes_to) if passes_to else []
        known = dict.fromkeys(option_names(function) + passed_on)

        @functools.wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            for name in options:
                if name not in known:
                    raise unknown_option(owner, name, known, elsewhere)
            return function(*arguments, **options)

        return cast(Function, checked)

    return decorate
