import json
import signal
import tempfile

from pipeline.cli import schema
from pipeline.cli.main import main


def test_a_bug_gives_a_short_message_and_saves_its_traceback(monkeypatch, capsys, tmp_path):
    def broken(args):
        raise TypeError("takes 2 arguments, and got hunter2hunter2\nand a second line")

    monkeypatch.setattr(schema, "run", broken)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    assert main(["schema", "--json"]) == 1
    out, err = capsys.readouterr()
    (saved,) = tmp_path.iterdir()
    first, second = err.splitlines()
    assert first.endswith("TypeError: takes 2 arguments, and got ***")
    assert second.endswith(str(saved))
    assert json.loads(out)["ok"] is False
    assert "in broken" in saved.read_text()
    assert "hunter2" not in saved.read_text()
