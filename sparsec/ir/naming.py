"""How names are formed. A user's name holds no dot, and the compiler makes up others by adding dotted parts."""


def is_made_up(name: str) -> bool:
    return "." in name


def spelled(name: str) -> str:
    """The user's name for a tensor, buffer or index: `A` for `A.2.values`."""
    return name.partition(".")[0]


def unnumbered(name: str) -> str:
    """Without the number that makes a made-up name unique: `A.old` for `A.old.2`."""
    stem, _, number = name.rpartition(".")
    return stem if number.isdigit() else name
