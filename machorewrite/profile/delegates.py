"""The methods that UIKit, AppKit and WatchKit send to an app's delegates as it launches, in that order."""

from ..image.model import Image
from ..metadata import objc

LAUNCH_SELECTORS = (
    b"application:willFinishLaunchingWithOptions:",
    b"applicationWillFinishLaunching:",
    b"application:didFinishLaunchingWithOptions:",
    b"applicationDidFinishLaunching:",
    b"applicationDidFinishLaunching",
    b"application:configurationForConnectingSceneSession:options:",
    b"scene:willConnectToSession:options:",
    b"sceneWillEnterForeground:",
    b"applicationWillBecomeActive:",
    b"sceneDidBecomeActive:",
    b"applicationDidBecomeActive:",
    b"applicationDidBecomeActive",
)
_MAKING = (b"initialize", b"init")


def delegate_methods(image: Image) -> list[int]:
    """Objective-C's metadata outlives `strip`, and lists the methods of Swift's delegates too."""
    runtime = objc.Classes(image)
    lists = runtime.all_method_lists()
    methods = runtime.methods(lists)
    owners = lists[methods.owner].tolist()
    rows = list(zip(owners, runtime.selectors(methods), runtime.implementations(methods).tolist()))
    launching = sorted(
        (LAUNCH_SELECTORS.index(selector), owner, address)
        for owner, selector, address in rows
        if selector in LAUNCH_SELECTORS
    )
    # The system makes a delegate by its name, so no code in the app leads to these.
    classes = runtime.listed(objc.CLASS_LIST)
    class_methods = dict(
        zip(runtime.method_lists(classes).tolist(), runtime.method_lists(runtime.follow(classes)).tolist())
    )
    making = {(owner, selector): address for owner, selector, address in rows if selector in _MAKING}
    found = []
    for _, owner, address in launching:
        keys = zip((class_methods.get(owner, 0), owner), _MAKING)
        found += [*(making[key] for key in keys if key in making), address]
    return found
