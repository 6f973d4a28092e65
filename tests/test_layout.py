"""The package has no import cycle."""

import grimp

RENDERING = ("linlens.records.result", "linlens.report")


def imports_in_cycles(graph):
    return sorted(
        (importer, imported)
        for importer in graph.modules
        for imported in graph.find_modules_directly_imported_by(importer)
        if graph.chain_exists(importer=imported, imported=importer)
    )


def test_the_only_import_cycle_is_that_by_which_a_result_renders_itself():
    """Imports inside functions count. Those for type checkers alone do not."""
    graph = grimp.build_graph("linlens", exclude_type_checking_imports=True, cache_dir=None)
    assert RENDERING in imports_in_cycles(graph)
    graph.remove_import(importer=RENDERING[0], imported=RENDERING[1])
    assert imports_in_cycles(graph) == []
