"""Relative pointers to code in the metadata of language runtimes."""

from ...columns import distinct, joined
from ...image.model import Image
from ..functions import Functions
from . import objc, swift
from .fields import Fields


def metadata_fields(image: Image, functions: Functions) -> Fields:
    sites = distinct(joined([objc.implementation_sites(image), swift.function_sites(image, functions)]))
    fields = Fields.relative(image, sites)
    in_code = functions.index(fields.target) >= 0
    return Fields(fields.site[in_code], fields.target[in_code])
