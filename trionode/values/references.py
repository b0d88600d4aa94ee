"""Refs as the encoders see them: numbered in a call, and refused anywhere else."""


class Reference:
    """The base of ``Ref``, which is defined in a higher layer."""

    __slots__ = ()

    # The user's classes and functions that its value may hold. A task that is given it gets them as they are then.
    _originals: tuple[object, ...] = ()


class MisplacedReference(TypeError):
    """Distinct, so that it is not reworded as a failure to pickle."""


# Each distinct ref among a call's arguments, with its index. None outside a call.
Numbering = dict[Reference, int] | None


def number(ref: Reference, numbering: Numbering) -> int:
    """The index of ``ref`` among a call's refs. One that is new takes the next."""
    if numbering is None:
        raise MisplacedReference(
            "a ref cannot be stored in a value, returned by a task or captured by its function: "
            "pass it as an argument of submit(), or publish() it and store the name"
        )
    return numbering.setdefault(ref, len(numbering))
