from kvmemory.sandbox import limits


def test_the_doctor_names_the_sandbox_and_why_and_makes_no_store(run, store, monkeypatch):
    monkeypatch.delenv(limits.CHOICE, raising=False)
    for module in "kvmemory.sandbox.limits", "kvmemory.cli.doctor":
        monkeypatch.setattr(f"{module}.obstacle", lambda: "it is too old")
    said = run("doctor", "--json")
    assert (said["sandbox"], said["command"]) == ("portable", "refuses") and "too old" in said["why"]
    assert said["kernels"].startswith(("AVX", "NEON")) and not store.exists()
    assert not [lack for lack in said["lacks"] if "working sandbox" in lack or "store" in lack]


def test_the_doctor_names_what_is_forced_and_what_is_lacking(run, store, monkeypatch):
    monkeypatch.setenv(limits.CHOICE, "portable")
    monkeypatch.setenv("PATH", "")
    store.write_text("A file is in the way.")
    said = run("doctor")
    assert "KVMEMORY_SANDBOX says so" in said and "git, with which" in said and "writable folder" in said
