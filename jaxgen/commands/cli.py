"""The command line. It imports the engine only once a command needs it."""

import atexit
import errno
import gc
import io
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxgen
from jaxgen.errors import ConvergenceWarning, InputError, SamplingError, Stopped, printable

FAILED, BAD_INPUT, NOT_CONVERGED, STOPPED = 1, 2, 3, 4

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already in the folder.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same draws.  [default: 1]")]
Device = Annotated[str | None, typer.Option(help="cpu, gpu or tpu.  [default: the best present]")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print the results only.")]
Precision = Annotated[str | None, typer.Option(help="float32 or float64.  [default: float32]")]
Memory = Annotated[float | None, typer.Option(metavar="GB", min=0.1, help="What it may take.  [default: what is free]")]
MaxTime = Annotated[str | None, typer.Option(metavar="TIME", help="Stop, to be resumed, after 600, 90m or 2h.")]
Distributed = Annotated[bool, typer.Option("--distributed", help="Be one of several processes, as under srun.")]
Chains = Annotated[int | None, typer.Option(help="Number of chains.  [default: 4, or more on an accelerator]")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(jaxgen.__version__)
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Bayesian genetic evaluation: variances, heritabilities and breeding values from records and a pedigree."""


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except (InputError, SamplingError) as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        raise typer.Exit(BAD_INPUT if isinstance(error, InputError) else FAILED) from None
    except Stopped as stop:
        typer.echo(printable(str(stop)), err=True)
        raise typer.Exit(STOPPED) from None


def run() -> None:
    """The program. Importing and compiling make many lasting objects, and it is slow to look for garbage in them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python would first wait for the compiler or the reader to return
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="jaxgen")
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        sys.stdout = None  # Python would try once more to write what is left, as it exits
        sys.exit(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}. Make room.")


@app.command()
def check(
    model: ModelFile,
    out: Annotated[Path | None, typer.Option(help="A folder for problems.csv, which lists every problem.")] = None,
    chains: Chains = None,
    device: Device = None,
    precision: Precision = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
) -> None:
    """Read a model and its data, and say what was found or all that is wrong."""
    options: dict[str, Any] = {"chains": chains, "device": device, "memory": memory, "overwrite": overwrite}
    with _errors_as_messages():
        text = jaxgen.check(model, out=out, precision=precision or "float32", **options)
    typer.echo(printable(text))


@app.command()
def fit(
    model: ModelFile,
    out: Out,
    chains: Chains = None,
    seed: Seed = None,
    warmup: Annotated[int | None, typer.Option(help="Cycles to discard.  [default: until the chains agree]")] = None,
    cycles: Annotated[int | None, typer.Option(help="Cycles of each chain.  [default: until converged]")] = None,
    ess: Annotated[float | None, typer.Option(help="The effective sample size to reach.  [default: 400]")] = None,
    max_cycles: Annotated[
        int | None, typer.Option("--max-cycles", "--max_cycles", help="Give up after this many.  [default: 200000]")
    ] = None,
    thin: Annotated[int | None, typer.Option(help="Keep every so many draws.  [default: as memory needs]")] = None,
    save: Annotated[list[str] | None, typer.Option(help="A random effect whose draws are kept; repeatable.")] = None,
    device: Device = None,
    precision: Precision = None,
    memory: Memory = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue or extend the folder's run, or start one.")
    ] = False,
    max_time: MaxTime = None,
    checkpoint_every: Annotated[str, typer.Option(metavar="TIME", help="The time between checkpoints.")] = "5m",
    distributed: Distributed = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Fit a model by MCMC, and write its results."""
    mcmc = {"chains": chains, "seed": seed, "warmup": warmup, "cycles": cycles, "ess": ess}
    mcmc |= {"max_cycles": max_cycles, "thin": thin}
    pausing = {"resume": resume, "max_time": max_time, "checkpoint_every": checkpoint_every}
    options = {"device": device, "precision": precision, "memory": memory, "overwrite": overwrite, "quiet": quiet}
    _run(jaxgen.fit, model, out, _join(distributed), save=save or None, **mcmc, **pausing, **options)


def _join(distributed: bool) -> bool:
    """Whether this process speaks for the run."""
    if not distributed:
        return True
    from jaxgen.runtime import cluster

    with _errors_as_messages():
        cluster.join()
    return cluster.is_leader()


@app.command()
def solve(
    model: ModelFile,
    out: Out,
    variances: Annotated[
        str | None,
        typer.Option(
            metavar="METHOD|DIR",
            help="Estimate the variances by reml, laplace, em or mcem, or take them from an earlier run's folder.  "
            "[default: those known in the model]",
        ),
    ] = None,
    test: Annotated[bool, typer.Option("--test", help="Add likelihood-ratio tests of the variances.")] = False,
    draws: Annotated[
        int, typer.Option(min=0, help="For standard errors where exact ones cost too much; 0 for none.")
    ] = 50,
    seed: Seed = None,
    device: Device = None,
    precision: Annotated[str | None, typer.Option(help="float32 or float64.  [default: float64, if it can]")] = None,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Find BLUP or the joint mode without sampling, and write the results."""
    options = {"seed": seed, "device": device, "precision": precision, "overwrite": overwrite, "quiet": quiet}
    _run(jaxgen.solve, model, out, True, variances=variances, test=test, draws=draws, **options)


def _run(command: Callable[..., Any], model: Path, out: Path, speaks: bool, **options: Any) -> None:
    with _errors_as_messages(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = command(model, out=out, **options)
    if speaks:
        typer.echo(printable(f"\n{result}\nThe results are in {out}."))
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of two or more runs.")],
    by_chain: Annotated[bool, typer.Option("--by-chain", help="Show each chain's criteria too.")] = False,
    top: Annotated[int, typer.Option(min=1, help="Count how many of this many best animals the runs share.")] = 100,
    min_progeny: Annotated[int, typer.Option(min=0, help="Rank only animals with this many recorded progeny.")] = 0,
    out: Annotated[Path | None, typer.Option(help="A folder for a page and tables of the comparison.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare runs: DIC, pseudo-marginal likelihood and PSIS-LOO, and how differently they rank the animals."""
    with _errors_as_messages():
        comparison = jaxgen.compare(*folders)
        if out:
            comparison.save(out, overwrite, by_chain, top, min_progeny)
        for text in comparison.describe(by_chain, top, min_progeny):
            typer.echo(printable(text) + "\n")


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")]) -> None:
    """Write a run's report.html anew."""
    from jaxgen.results.storage.folder import REPORT, staged

    with _errors_as_messages():
        page = jaxgen.load(folder).report()
        with staged(folder, [REPORT]) as scratch:
            (scratch / REPORT).write_text(page, encoding="utf-8")
    typer.echo(printable(f"Wrote {folder / REPORT}."))


importing = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="Convert another program's model.")
app.add_typer(importing, name="import")


@importing.command()
def renumf90(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A parameter file of renumf90, or a renumbered one.")],
    known: Annotated[bool, typer.Option("--known", help="Take its variances as known, as for BLUP.")] = False,
) -> None:
    """Print the model file that matches a BLUPF90 parameter file, and say what does not carry over."""
    from jaxgen.blupf90.conversion import convert

    with _errors_as_messages():
        text, notes = convert(file, known)
    typer.echo(text.encode(), nl=False)  # a model file is UTF-8, whatever the terminal's encoding
    for note in notes:
        typer.echo(printable(f"Note: {note}"), err=True)


def _size(what: str, default: int) -> Any:
    return typer.Option(help=f"{what} of a generated herdbook.  [default: {default}]")


@app.command()
def simulate(
    model: ModelFile,
    truth: Annotated[Path, typer.Option(metavar="FILE|DIR", help="True values by name, as JSON, or an earlier run.")],
    out: Out,
    herdbook: Annotated[bool, typer.Option("--herdbook", help="Generate one, in place of the model's tables.")] = False,
    births: Annotated[int | None, _size("Births a year", 600)] = None,
    years: Annotated[int | None, _size("Years", 8)] = None,
    herds: Annotated[int | None, _size("Herds", 20)] = None,
    sires: Annotated[int | None, _size("Sires a year", 25)] = None,
    records: Annotated[int | None, _size("Records of each animal", 1)] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same records.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Draw new records from a model, and write them with the true effects."""
    sizes = {"births": births, "years": years, "herds": herds, "sires": sires, "records": records}
    sizes = {name: size for name, size in sizes.items() if size is not None}
    with _errors_as_messages():
        jaxgen.simulate(
            model, truth, herdbook=sizes if herdbook or sizes else None, seed=seed, out=out, overwrite=overwrite
        )
    typer.echo(printable(f"Wrote {out / 'model.toml'}, its data, and the true values."))


@app.command()
def sweep(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study file, or the name of one of jaxgen's.")],
    out: Out,
    replicates: Annotated[int | None, typer.Option(min=1, help="In place of the study's own number.")] = None,
    shard: Annotated[str, typer.Option(metavar="I/N", help="Take the I-th of N shares of the fits.")] = "1/1",
    max_time: MaxTime = None,
    device: Device = None,
    precision: Precision = None,
    memory: Memory = None,
    distributed: Distributed = False,
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Fit models to many simulated replicates, going on from any that the folder holds.

    The studies calibration, t_link, herd_variances and records_per_animal come with jaxgen.
    """
    options = {
        "device": device,
        "precision": precision or "float32",
        "memory": memory,
        "overwrite": overwrite,
        "quiet": quiet,
    }
    speaks = _join(distributed)
    _run(jaxgen.sweep, study, out, speaks, replicates=replicates, shard=shard, max_time=max_time, **options)


@app.command()
def example(
    words: Annotated[
        list[str], typer.Argument(metavar="[NAME] DIR", help="The example, and the folder to write it in.")
    ],
    fit: Annotated[bool, typer.Option("--fit", help="Fit it too, into DIR/run.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a worked example: simulated records, a pedigree and a model.

    NAME is one of the Gaussian models growth (the default), dairy, maternal, sires, traits and curves; one of the
    threshold models ease, ease_t, ease_herds and ease_weight; or crossbred, litters, cells or uniformity.
    """
    from jaxgen.simulation.examples import write_example

    if len(words) > 2:
        raise typer.BadParameter("give a folder, or a name and a folder")
    folder = Path(words[-1])
    with _errors_as_messages():
        model = write_example(words[0] if len(words) == 2 else "growth", folder, overwrite)
    typer.echo(f"Wrote {model}, its data, and the true values in {folder / 'truth.json'}.")
    if fit:
        _run(jaxgen.fit, model, folder / "run", True, overwrite=overwrite)
