"""In a wheel, ocrl.py is the package's __init__.py. An editable install uses it where it lies."""

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Hook(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "standard":
            build_data["force_include"] |= {"ocrl.py": "__init__.py", ".ci/py.typed": "py.typed"}
