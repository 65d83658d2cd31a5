from neural_ensembles.papers.summary.page import find_changed_settings


def test_changed_settings_keep_only_differing_leaves():
    default_settings = {"seed": 0, "flows": {"trials": 30, "lams": [0, 1]}, "methods": {}}
    settings = {"seed": 0, "flows": {"trials": 30, "lams": [0]}, "methods": {"svm": "a:b"}}
    expected = {"flows": {"lams": [0]}, "methods": {"svm": "a:b"}}
    assert find_changed_settings(settings, default_settings) == expected
