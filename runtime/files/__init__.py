"""Read and write tensor files. Whatever is wrong with a file or a path ends in `Error`."""

from sparsec.runtime.files.contents import Contents
from sparsec.runtime.files.formats import check_format, has_known_extension, load, read, save
from sparsec.runtime.paths import check_writable, replacing

__all__ = ["Contents", "check_format", "check_writable", "has_known_extension", "load", "read", "replacing", "save"]
