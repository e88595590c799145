import sys

import pytest


@pytest.fixture(autouse=True)
def own_folder_and_modules(tmp_path, monkeypatch):
    """Reading a file imports the modules beside it, which the next test must not see."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
