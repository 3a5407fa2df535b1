import pytest

pytest_plugins = [
    "tests.support.browser",
    "tests.support.kafka",
    "tests.support.kube",
    "tests.support.process",
    "tests.support.queries",
]


def pytest_addoption(parser):
    parser.addoption("--rewrite", action="store_true", help="regenerate the recorded output of transcripts")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Add a server's marker to every test that uses one of its fixtures, directly or indirectly."""
    for item in items:
        for server in ("browser", "kafka", "kube"):
            if any(name == server or name.startswith(f"{server}_") for name in item.fixturenames):
                item.add_marker(server)
