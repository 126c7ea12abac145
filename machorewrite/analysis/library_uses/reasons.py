"""Why a use cannot wait, and what to do about it."""

from ...support import shown
from .model import Blocker

_KEEP = "Keep the library in the launch"
REASONS = {
    "superclass": "{symbol} is the superclass of a class here, and the runtime reads it at launch. "
    "Move the subclass into the library.",
    "category": "{symbol} has a category here, and the runtime attaches it at launch. "
    "Move the category into the library.",
    "vtable": "static data points to the vtable {symbol}, at {place}. Make that object at run time.",
    "type-info": "{place} refers to the type info {symbol}, and is read without running any code here. "
    "Move what derives from that type, or catches it, into the library.",
    "personality": "{symbol} is a personality routine, which the unwinder finds without running any code here. "
    f"{_KEEP}.",
    "pointer": "static data points to {symbol}, at {place}, and a stub can stand only for what is known to be a "
    "function. Set that pointer at run time.",
    "weak-pointer": "static data points to {symbol}, at {place}, and must read as null if that weak import is missing. "
    "Set that pointer at run time.",
    "initializer": "dyld itself calls or replaces {symbol} at launch, as {place} asks. Remove that entry.",
    "swift-metadata": "Swift metadata refers to {symbol}, at {place}, and is read without running any code here. "
    "Use the library's types only inside it, behind a protocol or functions.",
    "slot-in-data": "static data at {place} may refer to the slot of {symbol}, which code could then read unseen. "
    "If it is a switch's table of classes, compile that with -fno-jump-tables; else refer to the symbol from code.",
    "thread-local": "{symbol} is a thread-local variable. Reach it through a function of the library.",
    "re-export": "{symbol} is re-exported, so other images find it through this one. Link those to the library itself.",
    "weak-definition": "{symbol} is a weak definition, which dyld chooses among the libraries of the launch. "
    "Give it one ordinary definition, or hide the library's.",
    "flat-lookup": "{symbol} is looked up in every library of the launch, and this one may supply it. "
    "Link without -undefined dynamic_lookup and -U.",
    "flat-namespace": "the image has a flat namespace, so nothing tells which library supplies a symbol. "
    "Link without -flat_namespace.",
    "name": "dlsym cannot find {symbol}, as the name has no leading underscore. Give it a C name.",
    "system": f"dyld or dlopen itself needs this library from the start. {_KEEP}.",
    "early-code": "{place} lets code here run inside dyld or the allocator, where it could use {symbol} but cannot "
    f"call dlopen. {_KEEP}.",
    "arm64e": "arm64e signs its pointers, which loading on first use does not do. Use the arm64 slice.",
    "relocations": "the image has classic relocations. Link it for macOS 10.6, iOS 3.1 or later.",
    "unexplained": "nothing was found that reads {place}, the slot of {symbol}, so it may be read in an unknown way. "
    "Use the symbol only by a call or a plain load of its address, and link with -dead_strip.",
    "reach": "{place} uses {symbol} more than 128 MiB from the start of the code, which no branch can reach. "
    "Leave that library out.",
    "unproved": "{place} may use {symbol} in a way that cannot be redirected. "
    "Use the symbol there only by a call, or by a plain load of its address.",
}


def blocker(code: str, symbol: bytes = b"", place: str = "") -> Blocker:
    return Blocker(code, symbol, REASONS[code].format(symbol=shown(symbol) or "the whole library", place=place))
