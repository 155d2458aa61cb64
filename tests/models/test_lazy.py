from kvmemory import Memory


def test_a_relative_path_is_from_where_the_memory_was_made(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_folder.parent)
    with Memory(tmp_path / "store", tiny_folder.name) as memory:
        monkeypatch.chdir(tmp_path)
        assert memory.solve("Name a bird.", max_new_tokens=1).usage.generated_tokens == 1
