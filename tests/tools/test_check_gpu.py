"""scripts/check_gpu.py, without a GPU."""

import zipfile

import check_gpu

FAULTY_CHECKS = """
import os, signal, sys, time
match sys.argv[1]:
    case "resnet50:pytorch": os.kill(os.getpid(), signal.SIGKILL)
    case "resnet50:float32": sys.exit(print("too slow") or 1)
    case "encoder:pytorch": time.sleep(1000)
    case "cpu-scaling":
        import carried
        print(carried.__name__)
"""


def rows_of(printed):
    return [" ".join(line[:29].split()) + "|" + line[37:] for line in printed.split("  result\n")[1].splitlines()]


def test_it_goes_on_after_a_crash_a_failure_and_a_hang_with_packages_from_wheels(tmp_path, monkeypatch, capsys):
    (tmp_path / "checks.py").write_text(FAULTY_CHECKS)
    with zipfile.ZipFile(tmp_path / "carried-2-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried.py", "")
        wheel.writestr("carried-2.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 2\n")
        wheel.writestr("carried-2.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-2.dist-info/RECORD", "")
    monkeypatch.setattr(check_gpu, "CHECKS", tmp_path / "checks.py")
    monkeypatch.setattr(check_gpu, "unmet_requirements", lambda _: map(check_gpu.Requirement, ["carried", "absent>1"]))
    shares = {"resnet50:pytorch": 1000, "resnet50:float32": 1000, "encoder:pytorch": 1, "cpu-scaling": 299}
    monkeypatch.setattr(check_gpu, "SHARES", shares)

    assert check_gpu.main([f"--wheels={tmp_path}"]) == 1
    printed = capsys.readouterr().out
    assert rows_of(printed) == [
        "resnet50:pytorch CRASHED|Killed",
        "resnet50:float32 FAILED|too slow",
        "encoder:pytorch TIMED OUT|",
        "cpu-scaling ok|carried",
    ]
    assert "of another version: absent." in printed and "'absent>1'\n" in printed


def test_training_is_compared_with_numpy_where_llvmlite_does_not_load(tmp_path, monkeypatch, capsys):
    (tmp_path / "llvmlite.py").write_text("raise ImportError('not here')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert check_gpu.main(["training", "--device=reference", "--small"]) == 0
    printed = capsys.readouterr().out
    assert rows_of(printed) == ["training ok|8 steps of cnn: losses within 0e+00 of those on the reference device"]
    assert "Missing" not in printed
