"""The LIONET_* environment variables."""

import pytest

import lionet as ln
from lionet._host import settings, system, topology


def test_defaults(monkeypatch):
    for name in ("THREADS", "CACHE", "DEVICE", "DEBUG", "WINOGRAD"):
        monkeypatch.setenv(f"LIONET_{name}", " ")
    assert (settings.threads(), settings.decoding_threads()) == (topology.usable_cores(), system.usable_cpus())
    assert settings.cache_folder() == system.user_cache_folder() / "lionet"
    assert (settings.device_name(), settings.winograd(), settings.debugging("eager")) == ("cpu", True, False)


def test_values(monkeypatch, tmp_path):
    for name, value in {"THREADS": "3 ", "CACHE": tmp_path, "DEBUG": "Eager, recapture", "WINOGRAD": "off"}.items():
        monkeypatch.setenv(f"LIONET_{name}", str(value))
    assert (settings.threads(), settings.cache_folder(), settings.winograd()) == (3, tmp_path, False)
    assert [settings.debugging(topic) for topic in ("eager", "recapture")] == [True, True]
    monkeypatch.setenv("LIONET_DEBUG", "recapture")
    assert not settings.debugging("eager")


@pytest.mark.parametrize(
    ("name", "value", "use"),
    [
        *[("LIONET_THREADS", value, settings.threads) for value in ("0", "-1", "two", "1.5", "100000")],
        ("LIONET_WINOGRAD", "maybe", settings.winograd),
        ("LIONET_DEBUG", "1", lambda: settings.debugging("eager")),
        ("LIONET_DEVICE", "tpu", lambda: ln.ones(1)),
    ],
)
def test_a_bad_value_is_named_with_its_variable(name, value, use, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(ln.LionetError, match=name) as caught:
        use()
    assert repr(value) in str(caught.value)
