"""Make a linked Mach-O binary launch faster. The names in `__all__` are the public API; every submodule is private."""

__version__ = "0.1.0"

# machorewrite-ld starts for every link, and can afford to import neither the API nor `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import *  # noqa: F403
    from .api import __all__
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        api = import_module(".api", __name__)
        globals().update({public: getattr(api, public) for public in ("__all__", *api.__all__)})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        __getattr__("__all__")
        return list(globals())
