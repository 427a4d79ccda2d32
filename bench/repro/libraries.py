"""The installed libraries that a case's provider uses. These functions run in the inspector."""

import importlib.metadata
from pathlib import Path

from bench import registry
from bench.model.cases import Case
from bench.model.stack import package_name
from bench.system.plugin_files import NEVER_SHADOWED, needs_of, plugin_files


def libraries_of(case: Case) -> set[str]:
    """The top-level modules that it declares, and those but torch that its plug-in imports."""
    provider = registry.PROVIDERS.get((case.op, case.provider))
    found = set(provider.libraries if provider else ())
    for plugin in map(Path, registry.plugins_for(case.op, case.provider)[0]):
        files = plugin_files(plugin) if plugin.is_file() else {}
        own = {name.partition("/")[0].partition(".")[0] for name in files}
        sources = [path for path in files.values() if path.suffix == ".py"]
        imported = {name.partition(".")[0] for path in sources for name in needs_of(path).modules}
        found |= imported - own - NEVER_SHADOWED - {""}
    return found


def packages_of(case: Case) -> list[str]:
    """Those that hold its libraries, named as in a run's record."""
    if not (libraries := libraries_of(case)):
        return []
    packages = importlib.metadata.packages_distributions()
    names = {name for library in libraries for name in packages.get(library, ())}
    return sorted(map(package_name, names))
