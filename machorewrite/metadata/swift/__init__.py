"""Swift metadata, which refers to code by 32-bit relative pointers.

Each walker returns the sites of fields that can hold a function. A field that is not found here is left to the scan,
which keeps its target callable at the old address.
"""

from ...code import Functions
from ...image.model import Image
from ...support.columns import Ints, distinct, joined
from ..interface import Fields, Metadata, Use
from . import descriptors, key_paths, rootless
from .reader import Reader


class SwiftRecords(Metadata):
    use = Use.CALLS

    def __init__(self, image: Image) -> None:
        super().__init__(image)
        if image.code_sections and any(section.sectname.startswith("__swift5_") for section in image.sections):
            self.fields = [Fields.to_code(image, _function_sites(Reader(image, Functions.of(image))))]


def _function_sites(reader: Reader) -> Ints:
    """Only fields that hit the exact start of a function."""
    accessors, contexts = rootless.mangled_names(reader)
    rooted = joined([
        descriptors.types(reader, contexts), descriptors.protocols(reader), descriptors.conformances(reader),
        descriptors.listed_functions(reader),
    ])  # fmt: skip
    # An async method's field reaches an async function pointer, whose first word reaches the code.
    records = reader.follow(rooted)
    records = records[(records % 4 == 0) & (reader.functions.index(records) < 0)]
    sites = distinct(joined([rooted, records, accessors, key_paths.patterns(reader)]))
    sites = sites[reader.hits_function(sites)]
    return distinct(joined([sites, rootless.named_records(reader, sites)]))
