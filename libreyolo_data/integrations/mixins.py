"""Changing a few methods of an object that a trainer has built itself."""


def add_mixin(instance: object, mixin: type) -> None:
    """Put `mixin` before the class of `instance`, so that its methods come first and may call `super()`."""
    stock = type(instance)
    # Python exchanges only classes whose instances are laid out alike, which the first base decides.
    alike = type(stock.__name__, (stock,), {})
    added = [kind for kind in mixin.__mro__ if kind is not object]  # or its bases would come after `stock`
    instance.__class__ = type(stock.__name__, (alike, *added, stock), {})
