from bench.model.errors import unknown


def test_the_nearest_name_ignores_case():
    assert unknown("target", "nodea", ["nodeA", "nodeB"]).endswith("did you mean 'nodeA'?")
