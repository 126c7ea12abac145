"""Entitlements in DER, the form that current systems read in place of the XML property list."""

from asn1crypto import core, parser

from ..support import RewriteError

_UNIVERSAL, _APPLICATION, _CONTEXT = 0, 1, 2
_CONSTRUCTED = 1
_SEQUENCE_TAG = 16
_VERSION = 1


def entitlements_der(entitlements: dict[str, object]) -> bytes:
    return _sequence(_APPLICATION, [_encode(_VERSION), _encode(entitlements)])


def _sequence(tag_class: int, items: list[bytes]) -> bytes:
    return parser.emit(tag_class, _CONSTRUCTED, _SEQUENCE_TAG, b"".join(items))


def _encode(value: object) -> bytes:
    match value:
        case bool():
            return core.Boolean(value).dump()
        case int():
            return core.Integer(value).dump()
        case str():
            return core.UTF8String(value).dump()
        case bytes():
            return core.OctetString(value).dump()
        case list():
            return _sequence(_UNIVERSAL, [_encode(item) for item in value])
        case dict():
            return _sequence(_CONTEXT, [_encode([key, value[key]]) for key in sorted(value, key=str.encode)])
    raise RewriteError(f"entitlements cannot hold the {type(value).__name__} {value}. Use a string or an integer.")
