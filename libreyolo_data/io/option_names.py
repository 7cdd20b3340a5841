"""The error for a mistyped option, which names the option that was meant."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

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
    if name in _NO_TWIN:
        nearest_option, remark = _NO_TWIN[name]
        if nearest_option in known:
            return TypeError(f"{start} {remark}")
    advice = _advice_by_spelling(known, elsewhere or {})
    nearest = nearest_name(name, advice, cutoff=0.7)
    if nearest:
        return TypeError(f"{start} {advice[nearest]}")
    return TypeError(f"{start} Its options are {', '.join(known)}.")


def _advice_by_spelling(known: Collection[str], elsewhere: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Return what to tell a user who meant each name. The first meaning of a name wins."""
    advice = {option: f"Did you mean `{option}`?" for option in known}
    for place, options in elsewhere.items():
        for option in options:
            advice.setdefault(option, f"Pass `{option}` to {place}.")
    for option in list(advice):
        for spelling in _OTHER_SPELLINGS.get(option, ()):
            advice.setdefault(spelling, advice[option])
    return advice


def option_names(function: Callable[..., Any]) -> list[str]:
    """Return the names that `function` declares as keywords."""
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        is_keyword = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if is_keyword and name not in ("self", "cls"):
            names.append(name)
    return names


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
