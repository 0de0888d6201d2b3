import pytest


@pytest.fixture
def saved(tmp_path):
    """Return a function that writes text or bytes to a file whose name gives no hint of its format."""

    def write(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
