"""`.swp` files: where they load, and what becomes of damaged ones."""

import json
import os
import random
import shutil
import time
import tracemalloc
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from promise import assert_equal
from shipping import numbers, rewrite, without_mlir

import stepwell as sw
from stepwell.passes.target import find_target
from stepwell.runtime import cpus
from stepwell.runtime.expressions import in_python

HERE = find_target("host").level
BASELINE, FOREIGN = ("aarch64", "x86-64-v2") if HERE == "aarch64" else ("x86-64-v2", "aarch64")
X = numbers(5, 8, dtype=np.float32)


class Layer(sw.Module):
    def __init__(self):
        self.weight = numbers(8, 4, dtype=np.float32)

    def forward(self, x):
        return np.maximum(x @ self.weight, 0)


@pytest.fixture(scope="module")
def program():
    return sw.export(Layer(), (X,), dynamic_shapes=({0: sw.Dim("batch")},))


@pytest.fixture
def path(program, tmp_path):
    program.save(path := tmp_path / "größe 1.swp")
    return path


def test_runs_without_the_compiler(path):
    printed = without_mlir(
        """
        import json, time
        import numpy as np
        import stepwell as sw
        import stepwell.runtime.artifact

        start = time.process_time()
        program = sw.load(sys.argv[1])
        seconds = time.process_time() - start
        sums = [float(program(np.ones((n, 8), np.float32)).sum()) for n in (0, 1, 7, 40000)]
        print(json.dumps([seconds, sums, open("/proc/self/maps").read()]))
        """,
        path,
        STEPWELL_NUM_THREADS="2",
    )
    seconds, sums, mapped = json.loads(printed)
    assert sums == [n * Layer()(np.ones((1, 8))).sum() for n in (0, 1, 7, 40000)]
    assert "numpy" in mapped and "LLVM" not in mapped and "MLIR" not in mapped
    assert seconds < 0.05


def test_members_are_plain_formats(path, program, tmp_path):
    with zipfile.ZipFile(path) as archive:
        code = [f"{find_target().level}/{part}.o" for part in ("program", "support")]
        assert archive.namelist() == ["manifest.json", "manifest.sha256", "program.mlir", "weights.safetensors", *code]
        assert json.loads(archive.read("manifest.json"))["version"] == 2
        assert archive.read("program.mlir").decode() == str(program)
        assert_equal(safetensors.numpy.load(archive.read("weights.safetensors")), {"weight": Layer().weight})
    program.save(tmp_path / "again.swp")
    assert (tmp_path / "again.swp").read_bytes() == path.read_bytes()


def spoil(target):
    def change(manifest, members):
        members[f"{target}/program.o"] = b"not chosen"

    return change


@pytest.mark.skipif(HERE == BASELINE, reason="needs a CPU that runs two targets")
@pytest.mark.parametrize("ceiling", ["none", "variable", "features"])
def test_best_code_is_chosen(program, path, monkeypatch, ceiling):
    program.save(path, targets=[FOREIGN, BASELINE, HERE])
    monkeypatch.setenv("STEPWELL_CPU", BASELINE if ceiling == "variable" else "")
    if ceiling == "features":
        monkeypatch.setattr(cpus, "__cpu_features__", cpus.__cpu_features__ | {"FMA3": False})
    rewrite(path, spoil(BASELINE if ceiling == "none" else HERE))
    assert_equal(sw.load(path)(X), Layer()(X))
    rewrite(path, spoil(HERE if ceiling == "none" else BASELINE))
    with pytest.raises(sw.ArtifactError, match="damaged"):
        sw.load(path)


def of_another_abi(manifest, members):
    for code in manifest["program"]["code"]:
        code["abi"], members[code["object"]] = 0, b"of no use"


@pytest.mark.parametrize("reason", ["machine", "abi"])
def test_code_that_does_not_fit_is_recompiled_or_refused(program, path, reason):
    if reason == "machine":
        program.save(path, targets=FOREIGN)
    else:
        rewrite(path, of_another_abi)
    assert_equal(sw.load(path)(X), Layer()(X))
    source = "import stepwell as sw\ntry: sw.load(sys.argv[1])\nexcept sw.ArtifactError as error: print(error)"
    printed = without_mlir(source, path)
    assert f"cannot run its code ({FOREIGN}" in printed if reason == "machine" else "calling convention" in printed
    assert "MLIR, which would recompile it, is not installed" in printed


@pytest.mark.parametrize("recompiled", [False, True])
def test_version_1_stays_readable(recompiled, tmp_path):
    """Never write this file again. Its model multiplies `x` by weights, and counts the `rows`."""
    shutil.copy(Path(__file__).with_name("version1.swp"), path := tmp_path / "version1.swp")
    if recompiled:
        rewrite(path, of_another_abi)
    program, x, rows, counts = (
        sw.load(path),
        abs(numbers(7, 3, dtype=np.float32)),
        np.array([6, 0, 6]),
        np.zeros(8, int),
    )
    result, y = program({"x": x, "rows": rows}, counts, mode=("a", 1.5)), x @ np.float32([[0, 6], [2, 8], [4, 10]])
    picked = result.pop("picked")
    assert type(picked) is types.SimpleNamespace
    assert_equal(vars(picked), {"x": y[rows] * np.array([1j, 2]), "rows": np.sort(rows)})
    assert_equal(result, {"y": y.T, "large": y[y > 20], "rest": [y.sum(), 3, 1, ("a", 1.5), None]})
    assert counts.tolist() == [1, 0, 0, 0, 0, 0, 2, 0]
    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 8"):
        program({"x": x, "rows": rows + 3}, counts, mode=("a", 1.5))


def mutated(contents, chance):
    data, start = bytearray(contents), chance.randrange(len(contents))
    # The headers and the directory are a small part of the file, and the part that no checksum covers.
    start = chance.choice([start, start, start % 64, len(data) - 1 - start % 400])
    length = chance.choice([1, 1, 2, 4, 8, 200])
    match chance.randrange(6):
        case 0:
            data[start] ^= 1 << chance.randrange(8)
        case 1:
            data[start : start + length] = chance.randbytes(length)
        case 2:
            data[start : start + length] = chance.choice([b"\0", b"\xff"]) * length
        case 3:
            del data[start : chance.choice([start + length, None])]
        case 4:
            data[start:start] = chance.randbytes(length)
        case 5:
            data[start : start + length] = contents[(source := chance.randrange(len(data))) : source + length]
    return data


def test_a_thousand_mutations(path):
    contents, chance, expected, refused = path.read_bytes(), random.Random(6), Layer()(X), 0
    start = time.process_time()
    for _ in range(1000):
        path.write_bytes(mutated(contents, chance))
        try:
            loaded = sw.load(path)
        except sw.ArtifactError:
            refused += 1
        else:
            assert np.array_equal(loaded(X), expected)
    assert 500 < refused < 1000
    assert time.process_time() - start < 20


def test_altered_members_fail_their_checksums(path):
    original = path.read_bytes()
    for name in zipfile.ZipFile(path).namelist():

        def alter(manifest, members, name=name):
            members[name] = members[name][:-1] + bytes([members[name][-1] ^ 1])
            manifest["program"]["name"] += "s" * (name == "manifest.json")

        path.write_bytes(original)
        rewrite(path, alter, seal=False)
        with pytest.raises(sw.ArtifactError, match="does not match its checksum"):
            sw.load(path)


def setting(*keys, to):
    def change(manifest, members):
        for key in keys[:-1]:
            manifest = manifest[key]
        manifest[keys[-1]] = to

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (setting("version", to=3), "format version 3, which needs a newer Stepwell"),
        (setting("format", to="other"), "another format"),
        (setting("program", "members", 1, "size", to=2**40), "wrong size"),
        (setting("program", "weights", 0, "shape", to=[2**20, 2**20]), "more weights than the file holds"),
        (setting("program", "weights", 0, "shape", to=[4, 8]), "not what the manifest says"),
        (setting("program", "weights", 0, "dtype", to="object_"), "out of place"),
        (setting("program", "plan", "input_count", to=10**10), "does not take the program's inputs"),
        (setting("program", "plan", "allocations", 0, "shape", to=["print('run')", "4"]), "is not a size"),
        (setting("program", "plan", "slots", 1, "source", to="print('run')"), "names nothing"),
        (setting("program", "plan", "outputs", 0, "name", to="o0\nprint('run')"), "names nothing"),
        (setting("program", "signature", "result", to={"kind": "Leaf", "number": 5}), "outputs"),
        (lambda manifest, members: members.update(more=b""), "not those of the manifest"),
    ],
)
def test_wrong_manifests_are_refused_before_anything_is_made(path, change, message, capsys):
    rewrite(path, change)
    tracemalloc.start()
    try:
        with pytest.raises(sw.ArtifactError, match=message):
            sw.load(path)
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
    assert not capsys.readouterr().out


@pytest.mark.parametrize("text", ["x0.data", "2**99", "1.5", "True", "x0 if 1 else 2", "min(1)", "", "-" * 5000 + "1"])
def test_sizes_are_plain_arithmetic(text):
    with pytest.raises(ValueError, match="is not a size"):
        in_python(text)


def test_foreign_files(tmp_path):
    np.savez(tmp_path / "arrays.npz", x=X)
    (tmp_path / "empty").touch()
    with zipfile.ZipFile(tmp_path / "inflating", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", bytes(2**25))
    for path in (*tmp_path.iterdir(), Path(__file__)):
        with pytest.raises(sw.ArtifactError, match=f"cannot load .*{path.name}: it is damaged, or no Stepwell program"):
            sw.load(path)
    with pytest.raises(FileNotFoundError):
        sw.load(tmp_path / "missing.swp")


def test_a_failed_save_leaves_the_old_file(program, path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    path.write_bytes(b"old")
    path.chmod(0o600)
    with pytest.raises(sw.ArtifactError, match="of type ufunc, which a file cannot hold"):
        sw.export(lambda x, function: function(x), (X, np.abs)).save(path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(os, "fsync", fail)
        program.save(path)
    assert ([*path.parent.iterdir()], path.read_bytes()) == ([path], b"old")
    program.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_names_stay_text(reloaded):
    keys = ["'); print('run') #", "{0}\n", "__metadata__"]
    tables = {key: numbers(3, seed=seed) for seed, key in enumerate(keys)}

    def function(entries):
        return {key: entries[key] * tables[key] for key in keys}

    assert_equal(reloaded(sw.export(function, (tables,)))(tables), function(tables))
