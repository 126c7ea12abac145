"""What a file has besides its bytes."""

import ctypes
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

_COPYFILE_ACL, _COPYFILE_XATTR = 1, 4


def inherit(new: Path, old: Path) -> None:
    """Owner, extended attributes and mode, as far as this user and this file system allow."""
    status = old.lstat() if new.is_symlink() else old.stat()
    for owner in (-1, status.st_uid):  # A user who cannot give a file away may still choose its group.
        with suppress(OSError):
            os.lchown(new, owner, status.st_gid)
    if new.is_symlink():
        return
    if sys.platform == "darwin":  # Python has no xattr calls there.
        ctypes.CDLL(None).copyfile(bytes(old), bytes(new), None, _COPYFILE_ACL | _COPYFILE_XATTR)
    else:
        with suppress(OSError):
            for name in os.listxattr(old):
                with suppress(OSError):
                    os.setxattr(new, name, os.getxattr(old, name))
    new.chmod(stat.S_IMODE(status.st_mode))
