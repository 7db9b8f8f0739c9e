"""The command line. It imports the engine only once a command needs it."""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxgen
from jaxgen.errors import ConvergenceWarning, InputError, SamplingError, printable

FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files that are already in the folder.")]
Out = Annotated[Path, typer.Option(help="The folder for the results.")]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same draws.  [default: 1]")]
Device = Annotated[str | None, typer.Option(help="cpu, gpu or tpu.  [default: the best present]")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print the results only.")]
Precision = Annotated[str, typer.Option(help="float32 or float64.")]
Chains = Annotated[int | None, typer.Option(help="Number of chains.  [default: 4]")]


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


def run() -> None:
    """The program. Importing and compiling make many lasting objects, and it is slow to look for garbage in them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    app(prog_name="jaxgen")


@app.command()
def check(model: ModelFile, chains: Chains = None, precision: Precision = "float32") -> None:
    """Read a model and its data, and say what was found."""
    with _errors_as_messages():
        typer.echo(printable(jaxgen.check(model, chains=chains, precision=precision)))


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
    precision: Precision = "float32",
    overwrite: Overwrite = False,
    quiet: Quiet = False,
) -> None:
    """Fit a model by MCMC, and write its results."""
    mcmc = {"chains": chains, "seed": seed, "warmup": warmup, "cycles": cycles, "ess": ess}
    mcmc |= {"max_cycles": max_cycles, "thin": thin}
    _run(
        jaxgen.fit,
        model,
        out,
        save=save or None,
        device=device,
        precision=precision,
        overwrite=overwrite,
        quiet=quiet,
        **mcmc,
    )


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
    _run(jaxgen.solve, model, out, variances=variances, test=test, draws=draws, **options)


def _run(command: Callable[..., Any], model: Path, out: Path, **options: Any) -> None:
    with _errors_as_messages(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = command(model, out=out, **options)
    typer.echo(printable(f"\n{result}\nThe results are in {out}."))
    if not result.converged:
        raise typer.Exit(NOT_CONVERGED)


@app.command()
def compare(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The folders of two or more runs.")],
    by_chain: Annotated[bool, typer.Option("--by-chain", help="Show each chain's criteria too.")] = False,
    top: Annotated[int, typer.Option(min=1, help="Count how many of this many best animals the runs share.")] = 100,
    min_progeny: Annotated[int, typer.Option(min=0, help="Rank only animals with this many recorded progeny.")] = 0,
) -> None:
    """Compare runs: DIC, pseudo-marginal likelihood and PSIS-LOO, and how differently they rank the animals."""
    with _errors_as_messages():
        for text in jaxgen.compare(*folders).describe(by_chain, top, min_progeny):
            typer.echo(printable(text) + "\n")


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
        _run(jaxgen.fit, model, folder / "run", overwrite=overwrite)
