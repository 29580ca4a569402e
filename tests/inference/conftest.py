import zipfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Small models of ours as Paddle 1.8.5, 2.6.2 and 3.3.1 exported them, less the call stacks that it records.

    Beside each, io.npz has an input `x`, its `lod` if it is ragged, and the outputs that the same Paddle computed.
    """
    folder = tmp_path_factory.mktemp("models")
    with zipfile.ZipFile(Path(__file__).with_name("paddle-models.zip")) as archive:
        archive.extractall(folder)
    return folder
