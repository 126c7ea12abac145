"""A minimal Objective-C runtime. It reads classes from memory at every send, and compares selectors by name."""

from dataclasses import dataclass, field

from ..errors import Fault
from ..image import Image
from ..machine import Jump, Machine
from ..process import Process, SystemLibrary

libobjc = SystemLibrary("libobjc", variables=("__objc_empty_cache",))

# Offsets of fields. An object or class starts with its isa pointer.
CLASS_SUPERCLASS, CLASS_DATA = 8, 32
DATA_INSTANCE_SIZE, DATA_METHODS = 8, 32
CATEGORY_CLASS, CATEGORY_INSTANCE_METHODS, CATEGORY_CLASS_METHODS = 8, 16, 24

CLASS_DATA_FLAG_BITS = 0x7
METHOD_LIST_IS_RELATIVE = 0x80000000
METHOD_LIST_ENTRY_SIZE = 0xFFFC
DATA_IS_METACLASS = 0x1


@dataclass
class Runtime:
    loaded: set[int] = field(default_factory=set)
    initialized: set[int] = field(default_factory=set)
    pools: dict[int, list[int]] = field(default_factory=dict)
    """By token, the innermost last. All threads share them."""


def _class_data(machine: Machine, cls: int) -> int:
    return machine.read_integer(cls + CLASS_DATA) & ~CLASS_DATA_FLAG_BITS


def _find_in_list(machine: Machine, list_field: int, selector: bytes) -> int | None:
    """The implementation of a selector in the method list that the field at `list_field` points to."""
    methods = machine.read_integer(list_field)
    if not methods:
        return None
    flags, count = machine.read_integer(methods, 4), machine.read_integer(methods + 4, 4)
    for index in range(count):
        entry = methods + 8 + index * (flags & METHOD_LIST_ENTRY_SIZE)
        if flags & METHOD_LIST_IS_RELATIVE:
            name = machine.read_integer(entry + machine.read_integer(entry, 4, signed=True))
            implementation = entry + 8 + machine.read_integer(entry + 8, 4, signed=True)
        else:
            name, implementation = machine.read_integer(entry), machine.read_integer(entry + 16)
        if machine.read_string(name) == selector:
            return implementation
    return None


def _look_up(process: Process, cls: int, name: bytes) -> int | None:
    machine = process.machine
    categories = [
        category for image in process.images for category in process.integers_in(image, image.section("__objc_catlist"))
    ]
    while cls:
        list_fields = []
        for category in reversed(categories):  # The category that was loaded last wins.
            extended = machine.read_integer(category + CATEGORY_CLASS)
            if extended == cls:
                list_fields.append(category + CATEGORY_INSTANCE_METHODS)
            elif machine.read_integer(extended) == cls:
                list_fields.append(category + CATEGORY_CLASS_METHODS)
        for list_field in [*list_fields, _class_data(machine, cls) + DATA_METHODS]:
            if (implementation := _find_in_list(machine, list_field, name)) is not None:
                return implementation
        cls = machine.read_integer(cls + CLASS_SUPERCLASS)
    return None


def _initialize(process: Process, cls: int) -> None:
    machine, initialized = process.machine, process.state(Runtime).initialized
    if cls and cls not in initialized:
        _initialize(process, machine.read_integer(cls + CLASS_SUPERCLASS))
        initialized.add(cls)
        if implementation := _look_up(process, machine.read_integer(cls), b"initialize"):
            machine.call(implementation, cls, machine.allocate(11, b"initialize"))


def _dispatch(process: Process, receiver: int, cls: int, selector: int) -> Jump:
    machine = process.machine
    name, isa = machine.read_string(selector), machine.read_integer(receiver)
    _initialize(process, receiver if machine.read_integer(_class_data(machine, isa), 4) & DATA_IS_METACLASS else isa)
    if implementation := _look_up(process, cls, name):
        return Jump(implementation)
    raise Fault(f"unrecognized selector {name.decode(errors='replace')} from {process.describe(machine.caller()[0])}")


@libobjc.export("_objc_msgSend")
def send(process: Process, receiver: int, selector: int) -> int | Jump:
    return _dispatch(process, receiver, process.machine.read_integer(receiver), selector) if receiver else 0


@libobjc.export("_objc_msgSendSuper2")
def send_to_super(process: Process, receiver_and_class: int, selector: int) -> Jump:
    machine = process.machine
    receiver, cls = machine.read_integer(receiver_and_class), machine.read_integer(receiver_and_class + 8)
    machine.set_register(machine.cpu.arguments[0], receiver)
    return _dispatch(process, receiver, machine.read_integer(cls + CLASS_SUPERCLASS), selector)


@libobjc.export("_class_createInstance")
def create_instance(process: Process, cls: int, extra_bytes: int) -> int:
    machine = process.machine
    instance = machine.allocate(machine.read_integer(_class_data(machine, cls) + DATA_INSTANCE_SIZE, 4) + extra_bytes)
    machine.write_pointer(instance, cls)
    return instance


@libobjc.export("_objc_autoreleasePoolPush")
def push_pool(process: Process) -> int:
    process.state(Runtime).pools[token := process.machine.allocate(1)] = []
    return token


@libobjc.export("_objc_autorelease")
def autorelease(process: Process, instance: int) -> int:
    if not (pools := process.state(Runtime).pools):
        raise Fault("an object was autoreleased with no pool in place")
    pools[max(pools)].append(instance)
    return instance


@libobjc.export("_objc_autoreleasePoolPop")
def pop_pool(process: Process, token: int) -> None:
    machine, pools = process.machine, process.state(Runtime).pools
    if token not in pools:
        raise Fault("a pool was popped that is not in place")
    for instance in pools.pop(token):
        if implementation := _look_up(process, machine.read_integer(instance), b"release"):
            machine.call(implementation, instance, machine.allocate(8, b"release"))


def call_load_methods(process: Process, image: Image) -> None:
    """Call +load on the image's classes, superclasses first whether listed or not, and then on its categories."""
    machine, loaded = process.machine, process.state(Runtime).loaded

    def call_load(cls: int, list_field: int) -> None:
        if (implementation := _find_in_list(machine, list_field, b"load")) is not None:
            pool = push_pool(process)
            machine.call(implementation, cls, machine.allocate(5, b"load"))
            pop_pool(process, pool)

    def load_class(cls: int) -> None:
        if superclass := machine.read_integer(cls + CLASS_SUPERCLASS):
            load_class(superclass)
        if cls not in loaded:
            loaded.add(cls)
            call_load(cls, _class_data(machine, machine.read_integer(cls)) + DATA_METHODS)

    for listed in process.integers_in(image, image.section("__objc_nlclslist")):
        load_class(listed)
    for category in process.integers_in(image, image.section("__objc_nlcatlist")):
        call_load(machine.read_integer(category + CATEGORY_CLASS), category + CATEGORY_CLASS_METHODS)
