"""The source keeps a shape that can be read from the bottom up."""

import re
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import tallystick

SOURCE = Path(tallystick.__file__).parent
MOST_MODULES = 15


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions and under `TYPE_CHECKING` count too. A `CycleError` names the files of one circle."""
    graph = grimp.build_graph("tallystick", exclude_type_checking_imports=False, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("tallystick.errors") < order.index("tallystick.api")


def test_no_folder_but_the_command_lines_has_many_modules():
    modules = [path for path in SOURCE.rglob("*.py") if path.name != "__init__.py"]
    sizes = Counter(path.parent.relative_to(SOURCE).as_posix() for path in modules)
    del sizes["cli"]
    assert {folder: size for folder, size in sizes.items() if size > MOST_MODULES} == {}


def test_a_class_name_means_one_thing():
    names = Counter()
    for path in SOURCE.rglob("*.py"):
        names.update(re.findall(r"^class (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE))
    assert names["Ledger"] == 1
    assert [name for name, count in names.items() if count > 1] == []
