"""The GPUs that these tests run on, each as changes to the environment."""

import pytest

from support.double import install_double


@pytest.fixture(scope="session")
def double(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    """The test double, as the only GPU."""
    return install_double(tmp_path_factory.mktemp("double")) | {"CUDA_VISIBLE_DEVICES": "0"}


@pytest.fixture(params=["double", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request: pytest.FixtureRequest) -> dict[str, str]:
    """The test double, and then the real GPU.

    Tests without --force or --frozen need that to themselves: the router gives way to other load.
    """
    return dict(request.getfixturevalue("double")) if request.param == "double" else {}
