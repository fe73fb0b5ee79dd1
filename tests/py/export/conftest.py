import pytest

import stepwell as sw


@pytest.fixture(params=[True, False], ids=["strict", "nonstrict"])
def strict(request):
    return request.param


@pytest.fixture
def reloaded(tmp_path):
    def save_and_load(program):
        program.save(tmp_path / "program.swp")
        return sw.load(tmp_path / "program.swp")

    return save_and_load
