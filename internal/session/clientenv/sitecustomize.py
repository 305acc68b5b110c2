"""Points certifi at postern's CA bundle, then runs the sitecustomize that this one hides.

Every Python in the sandbox runs this as it starts, old ones too.
"""
import os
import sys


def _prepare():
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    bundle = os.path.join(os.path.dirname(here), "ca-bundle.pem")

    def where():
        return bundle

    def contents():
        with open(bundle) as f:
            return f.read()

    def point(module):
        for m in (module, getattr(module, "core", module)):
            m.where, m.contents = where, contents

    class CertifiFinder:
        @staticmethod
        def find_spec(name, path=None, target=None):
            spec = PathFinder.find_spec(name, path) if name == "certifi" else None
            # A loader of files serves one module; that of an archive is shared.
            if getattr(spec and spec.loader, "name", None) != name:
                return None
            load = spec.loader.exec_module

            def exec_module(module):
                load(module)
                point(module)

            spec.loader.exec_module = exec_module
            return spec

    sys.meta_path.insert(0, CertifiFinder)
    # A .pth file runs earlier, and may have imported it.
    if "certifi" in sys.modules:
        point(sys.modules["certifi"])
    # Only what follows: another that came first and handed on to this one must not run twice.
    start = sys.path.index(here) + 1 if here in sys.path else 0
    hidden = PathFinder.find_spec("sitecustomize", [p for p in sys.path[start:] if p != here])
    if hidden and hidden.origin:
        module = type(sys)("sitecustomize")
        module.__file__, module.__spec__, module.__loader__ = hidden.origin, hidden, hidden.loader
        if hidden.submodule_search_locations:
            module.__path__ = hidden.submodule_search_locations
        sys.modules["sitecustomize"] = module
        hidden.loader.exec_module(module)


if sys.version_info >= (3, 5):
    _prepare()
