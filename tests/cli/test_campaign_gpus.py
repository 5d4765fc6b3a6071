"""What a campaign does with GPUs and outside targets, on a mock of them."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def fuzz(kiln, monkeypatch):
    tree = kiln.folder / "tree"
    shutil.copytree(kiln.build / "bin", tree / "bin")
    (tree / "lib/kiln").mkdir(parents=True)
    for module in (kiln.build / "lib/kiln").iterdir():
        if module.name == "kiln-worker":
            shutil.copy(module, tree / "lib/kiln")
        elif module.name != "device_cuda.so":
            (tree / "lib/kiln" / module.name).symlink_to(module)
    (tree / "lib/kiln/device_cuda.so").symlink_to("device_emu.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{kiln.build}/lib:{kiln.build}/lib/kiln")
    monkeypatch.setenv("MOCK_INNER", str(kiln.build / "tests/planted_emu.so"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    mock = tree / "libcuda.so.999.1"
    source, headers = ROOT / "tests/targets/mock_gpu.c", ROOT / "conformance/include"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", headers, source, "-o", mock], check=True)
    kiln.program = tree / "bin/kiln"
    common = ("fuzz", "--json", "--op", "sdpa_fwd", "--target", mock, "--seed", 1)
    return lambda mode, *arguments, **environment: kiln(*common, *arguments, MOCK_MODE=mode, **environment)


def written(kiln, name):
    return (kiln.folder / name).read_text().splitlines()


@pytest.mark.parametrize(
    ("environment", "used"), [({}, {"0", "1", "2"}), ({"CUDA_VISIBLE_DEVICES": "5,GPU-7"}, {"5", "GPU-7"})]
)
def test_jobs_spread_over_the_visible_gpus(kiln, fuzz, environment, used):
    result = fuzz("fine", "--jobs", 3, "--cases", 90, **environment)
    summary = result.only["campaign"]
    assert result.status == 0
    assert set(written(kiln, "used")) == used
    assert (summary["gpus"], summary["driver"], summary["target_version"]) == (len(used), "999.1", "1.2")


def test_an_outside_target_stops_at_its_first_hang(kiln, fuzz):
    result = fuzz("hangs", "--time", 100, "--timeout", 1, "--state", "state.json")
    finding, last = result.lines
    assert (result.status, finding["verdict"], finding["shrunk"]) == (1, "hang", False)
    assert last["campaign"]["seconds"] < 50
    assert "hung on a GPU" in result.stderr
    assert (kiln.folder / finding["case"]).exists()

    # Neither resuming nor listing it runs it again.
    (kiln.folder / "known.json").write_text(f'{{"faults": [{{"file": "{finding["case"]}", "verdict": "hang"}}]}}')
    assert fuzz("hangs", "--time", 0.1, "--state", "state.json", "--known", "known.json").status == 1
    assert len(written(kiln, "hangs")) == 1


def test_a_hang_while_shrinking_stops_the_campaign_too(kiln, fuzz):
    result = fuzz("wrong, and hangs when small", "--time", 100, "--timeout", 1, "--max-findings", 1)
    assert [line["verdict"] for line in result.lines[:-1]] == ["wrong", "hang"]
    assert "hung on a GPU" in result.stderr
    assert len(written(kiln, "hangs")) == 1


def test_a_gpu_that_no_longer_answers_stops_the_campaign(kiln, fuzz):
    result = fuzz("ruins the GPU", "--time", 100)
    finding, last = result.lines
    assert (result.status, finding["verdict"]) == (2, "crash")
    assert "GPU 0 does not answer a fresh process" in result.stderr
    assert last["campaign"]["seconds"] < 50
    assert (kiln.folder / finding["case"]).exists()


def test_faults_with_one_symptom_are_told_apart_by_what_they_need(fuzz):
    found = fuzz("two faults", "--cases", 120).lines[-1]["campaign"]["found"]
    needs = [finding["when"] for finding in found if finding["symptom"] == "value of out"]
    assert sorted(needs, key=str) == [{"sink": True}, {"softcap": True}]


def test_a_seed_that_fails_while_another_shrinks_is_not_lost(kiln, fuzz):
    (kiln.folder / "seeds").mkdir()
    for index, keys in enumerate(({"sink": True}, {"sink": True, "seed": 1}, {"softcap": 5.0, "seed": 22})):
        kiln.case(f"seeds/{index}.json", **keys)
    found = fuzz("two faults", "--merge", "--corpus", "corpus", "seeds").lines[-1]["campaign"]["found"]
    assert [(finding["when"], finding["count"]) for finding in found] == [({"sink": True}, 2), ({"softcap": True}, 1)]


def test_a_fault_in_a_later_call_is_no_new_finding(kiln, fuzz):
    (kiln.folder / "seeds").mkdir()
    kiln.case("seeds/first.json", sink=True)
    kiln.case("seeds/later.json", then=[{"seed": 2}, {"sink": True}])
    found = fuzz("two faults", "--jobs", 1, "--merge", "--corpus", "corpus", "seeds").lines[-1]["campaign"]["found"]
    assert [(finding["when"], finding["count"]) for finding in found] == [({"sink": True}, 2)]


def test_a_target_that_plans_slowly_gets_few_shapes_and_many_layouts(kiln, fuzz):
    assert fuzz("plans slowly", "--cases", 100).status == 0
    calls = written(kiln, "shapes")
    shapes = {call.split("/")[0] for call in calls}
    assert 1 < len(shapes) < len(calls) / 4
    assert len(set(calls)) > 1.5 * len(shapes)


def test_an_unshrunk_finding_hides_no_other_fault(kiln, fuzz):
    (kiln.folder / "seeds").mkdir()
    kiln.case("seeds/a.json", sink=True)
    kiln.case("seeds/b.json", softcap=5.0)
    result = fuzz("two faults", "--shrink-time", 0, "--merge", "--corpus", "corpus", "seeds")
    assert result.lines[-1]["campaign"]["findings"] == 2
