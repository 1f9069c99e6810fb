"""docs/python.md, followed from top to bottom."""

from tests.docs.runner import Guide


def test_the_python_guide(tmp_path):
    with Guide("python.md", tmp_path) as guide:
        guide.follow()
