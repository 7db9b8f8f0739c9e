"""Full disks, file systems without `flock`, and folders whose copying was cut short."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxgen
from jaxgen.commands.progress import Display
from jaxgen.results.storage import locks
from jaxgen.results.storage.folder import locked
from jaxgen.runtime.numba_loops import compiled_when_large
from tests.running import command

fcntl = pytest.importorskip("fcntl")
STORED = Path(__file__).parent / "stored/format-1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


# A limit on the size of files fails a write as a full disk does.
WITH_LITTLE_ROOM = """
import resource, sys
import jaxgen
from jaxgen.simulation.examples import write_example
from pathlib import Path

def attempt(room, write, *arguments, **options):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        write(*arguments, **options)
    except jaxgen.InputError as error:
        print(error)

run, example = map(Path, sys.argv[1:])
fit = jaxgen.load(run)
for room in 0, 100, 3000, 20_000, 50_000:
    attempt(room, fit.save, run, overwrite=True)
attempt(1000, write_example, "sires", example, scale=0.1)
"""


def test_a_full_disk_is_an_error_that_spoils_nothing(tmp_path):
    run = shutil.copytree(STORED / "fit", tmp_path / "run")
    words = [sys.executable, "-c", WITH_LITTLE_ROOM, run, tmp_path / "example"]
    ended = subprocess.run(words, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.count("Cannot write to") == 6
    assert ended.stdout.count("goes on from its checkpoint with --resume") == 5
    assert contents(run) == contents(STORED / "fit")
    assert contents(tmp_path / "example") == {}


def test_output_that_finds_no_room_is_an_error(tmp_path):
    no_room = "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    code = f"import resource; from jaxgen.commands import cli; {no_room}; cli.run()"
    with (tmp_path / "output.txt").open("w") as output:
        ended = subprocess.run([sys.executable, "-c", code, "--help"], stdout=output, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Error: Cannot write the output: File too large. Make room.\n")


def test_a_log_that_finds_no_room_does_not_end_a_run(monkeypatch):
    attempts = []

    def full_disk(text):
        attempts.append(text)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(sys.stderr, "write", full_disk)
    with Display(quiet=False) as display:
        display.say("sampling")
    assert attempts == ["sampling\n"]


def doubled(values):
    values *= 2


def test_compiled_loops_run_where_their_code_cannot_be_stored(monkeypatch):
    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.save", full_disk)
    values = np.ones(100_000)
    compiled_when_large(doubled)(values)
    assert (values == 2).all()


@pytest.fixture
def run(tmp_path):
    jaxgen.load(STORED / "fit").save(tmp_path / "run")
    return tmp_path / "run"


def refuse_flock(monkeypatch, number):
    def flock(*arguments):
        raise OSError(number, "No locks here")

    monkeypatch.setattr(fcntl, "flock", flock)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_is_saved_without_flock(tmp_path, monkeypatch, number):
    refuse_flock(monkeypatch, number)
    fit = jaxgen.load(STORED / "fit")
    with locked(tmp_path):  # as a fit holds it when it comes to save
        fit.save(tmp_path)
    xr.testing.assert_identical(jaxgen.load(tmp_path).posterior, fit.posterior)
    assert not (tmp_path / ".lock-lease").exists()


def test_reading_the_draws_takes_no_lock(run):
    with (run / "posterior.nc").open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert jaxgen.load(run).posterior.sizes["draw"] == 40


HOLDING_A_LEASE = """
import socket, sys
socket.gethostname = lambda: sys.argv[2]
import filelock
with filelock.SoftFileLease(sys.argv[1], lease_duration=1.0):
    print("held", flush=True)
    input()
"""


@pytest.mark.parametrize("is_elsewhere", [False, True])
def test_without_flock_a_live_run_keeps_its_folder_and_a_killed_one_does_not(tmp_path, monkeypatch, is_elsewhere):
    refuse_flock(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(locks, "_LEASE_SECONDS", 1.0)
    lease = tmp_path / ".lock-lease"
    machine = "another-node" if is_elsewhere else socket.gethostname()
    words = [sys.executable, "-c", HOLDING_A_LEASE, lease, machine]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            assert machine in lease.read_text()
            with pytest.raises(jaxgen.InputError, match="Another run is writing"), locked(tmp_path):
                pass
        finally:
            holder.kill()
    with locked(tmp_path):
        assert str(os.getpid()) in lease.read_text()


@pytest.mark.parametrize("name", ["summary", "breeding_values", "animals", "effects", "records", "checks", "trend"])
def test_a_table_that_is_cut_anywhere_is_refused(run, name):
    path = run / f"{name}.csv"
    whole = path.read_bytes()
    line_ends = [offset + 1 for offset, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for length in 0, 5, *line_ends[:1], *line_ends[-1:], len(whole) - 2:
        path.write_bytes(whole[:length])
        with pytest.raises(jaxgen.InputError, match=rf"{name}\.csv is not whole"):
            jaxgen.load(run)


def without_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def test_every_command_that_reads_a_run_refuses_a_cut_table(run, tmp_path):
    without_last_line(run / "summary.csv")
    solve = "solve", STORED / "model/model.toml", "--variances", run, "--out", tmp_path / "solved"
    for words in ("report", run), ("compare", run, STORED / "fit"), solve:
        result = command(*words)
        assert result.exit_code == 2
        assert "summary.csv is not whole: it has" in result.stderr


def test_draws_that_are_cut_are_refused(run):
    path = run / "posterior.nc"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(jaxgen.InputError, match=r"posterior\.nc is not whole"):
        jaxgen.load(run)


@pytest.mark.parametrize(
    "table",
    [
        *(f"fit/{name}.csv" for name in ("summary", "breeding_values", "animals", "effects", "records", "checks")),
        *(f"solution/{name}.csv" for name in ("breeding_values", "animals", "records")),
    ],
)
def test_a_run_that_does_not_count_its_rows_is_checked_against_its_other_files(tmp_path, table):
    path = shutil.copytree(STORED, tmp_path / "stored") / table
    assert "tables" not in json.loads((path.parent / "run.json").read_text())
    without_last_line(path)
    with pytest.raises(jaxgen.InputError, match=f"{path.name} is not whole"):
        jaxgen.load(path.parent)


@pytest.mark.parametrize(("line_end", "last"), [(b"\r\n", b"\r\n"), (b"\r", b"\r"), (b"\r\n", b""), (b"\n", b"\n\n")])
def test_tables_that_were_saved_again_with_other_line_endings_still_open(run, line_end, last):
    before = jaxgen.load(run)
    for path in run.glob("*.csv"):
        path.write_bytes(line_end.join(path.read_bytes().splitlines()) + last)
    for name, table in jaxgen.load(run).tables.items():
        pd.testing.assert_frame_equal(table, before.tables[name])
