"""Takes libraries out of an image's launch, and has the first use of each load it."""

from collections.abc import Collection, Sequence

from ...analysis.library_uses import LibraryUses
from ...image.imports import note_dropped
from ...image.model import Image
from ...macho.commands import MH_TWOLEVEL
from ...support import RewriteError, shown
from .plan import plan_of
from .unlinking import unlink
from .writing import add_loader


def make_lazy(image: Image, uses: Sequence[LibraryUses], delayed: Collection[int] = ()) -> None:
    """`uses` describe the image as it is now, and `delayed` has the ordinals that get dyld's delay-init instead.

    A library that nothing uses is just dropped. Making room may shift the image.
    """
    if not uses:
        return
    if blocker := next((blocker for each in uses for blocker in each.blockers), None):
        raise RewriteError(blocker.reason)
    if image.arch == "arm64e" or not image.header.flags & MH_TWOLEVEL:
        name = shown(image.libraries[uses[0].ordinal - 1])
        raise RewriteError(f"only a two-level arm64 or x86_64 image can load {name} on first use. Leave it out.")
    plan = plan_of(image, uses, delayed)
    for unused in (each for each in uses if not each.imports):
        note_dropped(image, image.libraries[unused.ordinal - 1])
    unlink(image, {each.ordinal for each in uses}, {each.ordinal for each in plan.libraries if each.is_delayed})
    if plan.symbols:
        add_loader(image, plan)
