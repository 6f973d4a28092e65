"""What every command shares: help, exit statuses, and which stream gets what."""

import io
import json
import subprocess
import sys

import pytest

import linlens
from linlens.cli import fit, main, output
from linlens.cli import progress_bars as progress
from linlens.cli.commands import COMMANDS
from linlens.records.progress import report_progress


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from linlens.cli import main; from linlens.cli.commands import COMMANDS\n"
        "assert not any(main([*words, '--help']) for words in [[], *([name] for name in COMMANDS)])\n"
        "assert not {'numpy', 'rich', 'polars', 'sklearn', 'torch'} & sys.modules.keys()"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert all(f"usage: linlens {name}" in shown for name in COMMANDS)


def test_the_module_is_the_command():
    done = subprocess.run([sys.executable, "-m", "linlens", "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"linlens {linlens.__version__}\n")


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["train"],
        ["fit"],
        ["fit", "x", "--lab", "y"],
        ["fit", "x", "--pool", "avg"],
        ["fit", "absent.csv"],
    ],
)
def test_bad_usage_exits_with_2(words, capsys):
    assert main(words) == 2
    shown = capsys.readouterr()
    assert (shown.out, bool(shown.err)) == ("", True)


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (OSError(28, "No space left on device", "out.csv"), 2, "out.csv: No space left"),
        (MemoryError(), 2, "out of memory"),
        (linlens.InputError("bad \x1b[31mlabel"), 2, r"bad \x1b[31mlabel"),
    ],
)
def test_failures_end_without_a_traceback(error, status, words, monkeypatch, capsys):
    def fail(args):
        raise error

    monkeypatch.setattr(fit, "run", fail)
    assert main(["fit", "data"]) == status
    assert words in capsys.readouterr().err


def test_a_closed_pipe_ends_quietly():
    script = (
        "import sys; from linlens.cli import fit, main\n"
        "fit.run = lambda args: print('x' * 10**7)\n"
        "sys.exit(main(['fit', 'data']))"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_json_is_strict(capsys):
    output.print_json({"a": [float("nan"), 1.5], "b": float("inf")})
    assert json.loads(capsys.readouterr().out) == {"schema": 1, "a": [None, 1.5], "b": None}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "flags"), [(Terminal, []), (io.StringIO, []), (Terminal, ["--quiet"])])
def test_long_work_shows_progress_on_standard_error(stream, flags, monkeypatch, capsys):
    def work(args):
        for done in (1, 2, 4):
            report_progress("[red] stage", done, 4)
        return 0

    monkeypatch.setattr(fit, "run", work)
    monkeypatch.setattr(progress, "_BAR_AFTER_SECONDS", 0)
    monkeypatch.setattr(progress, "_LOG_EVERY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("TERM", "xterm")
    assert main(["fit", "data", *flags]) == 0
    shown = sys.stderr.getvalue()
    assert ("[red] stage" in shown and "%" in shown) == (not flags)
    assert ("\x1b" in shown) == (stream is Terminal and not flags)
    assert capsys.readouterr().out == ""
