"""The commands and their options."""

import io
import os
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .. import __version__
from .._validation.checks import check_choice
from ..io._table import make_dialect
from .bench import run_bench
from .grid import tilt_options
from .output import tell
from .sample import run_sample
from .selection import Selection
from .sensitivity import run_sensitivity
from .source import Source
from .summary import run_summary
from .sweep import run_sweep

_EXTRAS = {"matplotlib": "plot", "pyarrow": "parquet", "dask": "dask", "distributed": "dask"}
_EXTRAS |= dict.fromkeys(["xarray", "h5netcdf", "h5py"], "netcdf")

Files = Annotated[
    list[Path],
    Argument(
        metavar="SAMPLES...",
        help="Text tables, Parquet, NetCDF, .npy or .npz, with the same columns.",
    ),
]
V = Annotated[
    list[str] | None,
    Option("--v", metavar="NAME=SPEC", help="A linear tilt on a column. Repeat for more columns."),
]
S = Annotated[str, Option("--s", metavar="SPEC", help="The quadratic tilt, at least 0.")]
Sigma = Annotated[str, Option(metavar="SPEC", help="Noise levels, above 0 and at most 1.")]
Columns = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="The columns to use. By default, all that hold numbers."),
]
Weights = Annotated[str | None, Option(metavar="COLUMN", help="A column of weights.")]
LogWeights = Annotated[str | None, Option(metavar="COLUMN", help="A column of log weights.")]
Standardize = Annotated[
    bool, Option("--standardize", help="Give each column mean 0 and spread 1 before tilting.")
]
Images = Annotated[
    bool, Option("--images", help="A .npy holds images, one for each index of its first axis.")
]
Report = Annotated[
    list[str] | None, Option(metavar="A,B", help="Other columns to describe under each tilt.")
]
Prior = Annotated[
    list[str] | None,
    Option(metavar="NAME=FAMILY(..)", help="A prior that the draws were made with. Repeatable."),
]
NewPrior = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=FAMILY(..)",
        help="Its replacement, as in 'mu=normal(0,2:10:5)'. Repeat a name for alternatives.",
    ),
]
Quantiles = Annotated[
    str | None, Option(metavar="SPEC", help="Quantiles to add, such as 0.05,0.95.")
]
Chain = Annotated[
    str | None, Option(metavar="COLUMN", help="A column that gives each row's chain.")
]
Independent = Annotated[
    bool, Option("--independent", help="Ignore chains, and count the rows as independent.")
]
Smooth = Annotated[
    bool, Option("--smooth", help="Use a mixture that is fitted to the samples, in their place.")
]
Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Save a picture: .png, .pdf, .svg or .jpg.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers read the files.")
]
Sep = Annotated[
    str | None, Option(metavar="CHAR", help="The separator: a character, tab or space.")
]
Decimal = Annotated[str, Option(metavar="CHAR", help="The decimal mark.")]
Encoding = Annotated[str, Option(metavar="NAME", help="The text encoding.")]
Skip = Annotated[int, Option(metavar="N", min=0, help="Lines to skip at the top.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # or a name like [bold] in a message would be read as markup
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"mcscore {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Diffusion scores from samples, for every tilt p(x) exp(v.x - s|x|^2/2).

    A SPEC is a number, a list a,b,c, or low:high:count. The tilts are all combinations.
    """


@app.command()
def sweep(
    samples: Files,
    v: V = None,
    s: S = "0",
    sigma: Sigma = "0.5",
    points: Annotated[
        Path | None, Option(metavar="FILE", help="Where to evaluate the score.")
    ] = None,
    grid: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Points on each axis; above two columns, points in all."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the scores: .npz or .csv.")
    ] = None,
    plot: Plot = None,
    columns: Columns = None,
    weights: Weights = None,
    log_weights: LogWeights = None,
    standardize: Standardize = False,
    report: Report = None,
    scheduler: Scheduler = None,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    images: Images = False,
    prior: Prior = None,
    new_prior: NewPrior = None,
    quantiles: Quantiles = None,
    chain: Chain = None,
    independent: Independent = False,
    smooth: Smooth = False,
    stderr: Annotated[
        bool, Option("--stderr", help="Save the standard errors of the denoiser and the score.")
    ] = False,
) -> None:
    """Estimate the score at many points, for every tilt and noise level."""
    tilts = tilt_options(v, s, prior, new_prior, smooth)
    selection = Selection(
        columns or [], weights, log_weights, standardize, report or [], chain, independent
    )
    dialect = make_dialect(sep, decimal, encoding, skip, header)
    source = Source(samples, dialect, selection, scheduler, images)
    run_sweep(source, tilts, quantiles, sigma, points, grid, out, plot, stderr)


@app.command()
def summary(
    samples: Files,
    v: V = None,
    s: S = "0",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the table: .csv or .npz.")
    ] = None,
    plot: Plot = None,
    columns: Columns = None,
    weights: Weights = None,
    log_weights: LogWeights = None,
    standardize: Standardize = False,
    report: Report = None,
    scheduler: Scheduler = None,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    prior: Prior = None,
    new_prior: NewPrior = None,
    quantiles: Quantiles = None,
    chain: Chain = None,
    independent: Independent = False,
    long: Annotated[
        bool, Option("--long", help="Give a row for each tilt and quantity, as a report needs.")
    ] = False,
    baseline: Annotated[
        int | None, Option(metavar="ROW", help="Add the changes from this tilt. The first is 0.")
    ] = None,
) -> None:
    """Show what each tilt changes, and whether the samples can tell."""
    tilts = tilt_options(v, s, prior, new_prior)
    selection = Selection(
        columns or [], weights, log_weights, standardize, report or [], chain, independent
    )
    dialect = make_dialect(sep, decimal, encoding, skip, header)
    source = Source(samples, dialect, selection, scheduler)
    run_summary(source, tilts, quantiles, out, plot, long, baseline)


@app.command()
def sensitivity(
    samples: Files,
    log_prior: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The columns that add up to it. By default, lprior."),
    ] = None,
    log_likelihood: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The columns that add up to it. By default, log_lik."),
    ] = None,
    prior: Prior = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the table: .csv or .npz.")
    ] = None,
    plot: Plot = None,
    columns: Columns = None,
    weights: Weights = None,
    log_weights: LogWeights = None,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    chain: Chain = None,
    independent: Independent = False,
) -> None:
    """Show which parameters depend on the prior or the likelihood."""
    selection = Selection(columns or [], weights, log_weights, None, [], chain, independent)
    source = Source(samples, make_dialect(sep, decimal, encoding, skip, header), selection)
    named = {"log_prior": log_prior or [], "log_likelihood": log_likelihood or []}
    run_sensitivity(source, named, prior or [], out, plot)


@app.command()
def sample(
    samples: Files,
    n: Annotated[int, Option("-n", metavar="N", min=1, help="How many points to make.")],
    v: Annotated[
        list[str] | None, Option("--v", metavar="NAME=VALUE", help="A linear tilt on a column.")
    ] = None,
    s: Annotated[str, Option("--s", metavar="VALUE", help="The quadratic tilt, at least 0.")] = "0",
    sigma_min: Annotated[
        float | None,
        Option(
            metavar="X",
            help="The noise level to stop at. Near 0, the result is the samples themselves.",
        ),
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", min=0, help="Makes the result repeatable.")
    ] = None,
    method: Annotated[
        str, Option(metavar="ode|sde", help="Deterministic or stochastic steps.")
    ] = "ode",
    steps: Annotated[int | None, Option(metavar="N", min=1, help="How many steps to take.")] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="Save the points: .csv, .npy or .npz. Otherwise they are printed."
        ),
    ] = None,
    plot: Plot = None,
    columns: Columns = None,
    weights: Weights = None,
    log_weights: LogWeights = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    images: Images = False,
    prior: Prior = None,
    new_prior: NewPrior = None,
    smooth: Smooth = False,
    local: Annotated[
        int | None,
        Option(
            metavar="SIZE", min=1, help="Make new images, from patches of this odd width in pixels."
        ),
    ] = None,
) -> None:
    """Make points from a tilted distribution, by reverse diffusion."""
    tilts = tilt_options(v, s, prior, new_prior, smooth)
    selection = Selection(columns or [], weights, log_weights, standardize, [])
    dialect = make_dialect(sep, decimal, encoding, skip, header)
    source = Source(samples, dialect, selection, images=images)
    if sigma_min is not None and not 0 < sigma_min < 1:
        raise ValueError(f"--sigma-min must be between 0 and 1; found {sigma_min:g}")
    check_choice("--method", method, ("ode", "sde"))
    run_sample(
        source,
        n,
        tilts,
        out,
        plot,
        local,
        sigma_min=sigma_min,
        rng=seed,
        method=method,
        steps=steps,
    )


@app.command()
def roll(
    table: Annotated[Path, Argument(metavar="TABLE", help="A file of scores and labels.")],
    scores: Annotated[str, Option(metavar="COLUMN", help="Higher means more likely positive.")],
    labels: Annotated[
        str, Option(metavar="COLUMN", help="0 and 1, -1 and 1, true and false, or yes and no.")
    ],
    alpha: Annotated[str, Option(metavar="SPEC", help="The rates to hold.")] = "0.05",
    positive: Annotated[
        str | None, Option(metavar="LABEL", help="The positive one of two other labels.")
    ] = None,
    bandwidth: Annotated[
        str, Option(metavar="RULE", help="isj, kdepy, silverman, a number, or two.")
    ] = "isj",
    smoothing: Annotated[float, Option(metavar="X", help="Multiplies the bandwidths.")] = 1.0,
    normalize: Annotated[
        str, Option(metavar="frozen|full|none", help="How the scores are scaled.")
    ] = "frozen",
    fix: Annotated[str, Option(metavar="fpr|fnr", help="Which rate is held.")] = "fpr",
    weights: Weights = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the gradients: .csv or .npz.")
    ] = None,
    plot: Plot = None,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    confidence: Annotated[
        float | None,
        Option(metavar="P", help="Add a threshold that keeps the rate with this probability."),
    ] = None,
) -> None:
    """Find a classifier's threshold and rates at a fixed false-positive rate."""
    from .roll import run_roll

    dialect = make_dialect(sep, decimal, encoding, skip, header)
    names = [scores, labels] if weights is None else [scores, labels, weights]
    options = {"smoothing": smoothing, "normalize": normalize, "fix": fix}
    run_roll(table, dialect, names, positive, alpha, bandwidth, out, plot, confidence, **options)


@app.command()
def bench(
    samples: Annotated[
        list[Path] | None,
        Argument(metavar="[SAMPLES]...", help="By default, draws from a mixture."),
    ] = None,
    v: V = None,
    s: S = "0",
    tilts: Annotated[
        int | None,
        Option(metavar="N", min=1, max=10_000, help="How many tilts, if none are given: 32."),
    ] = None,
    points: Annotated[int, Option(metavar="N", min=1, max=100_000, help="How many points.")] = 256,
    sigma: Sigma = "0.5",
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the table: .csv or .npz.")
    ] = None,
    columns: Columns = None,
    weights: Weights = None,
    log_weights: LogWeights = None,
    standardize: Standardize = False,
    sep: Sep = None,
    decimal: Decimal = ".",
    encoding: Encoding = "utf-8",
    skip: Skip = 0,
    header: Header = None,
    images: Images = False,
    prior: Prior = None,
    new_prior: NewPrior = None,
) -> None:
    """Time a sweep beside estimation tilt by tilt, on this machine."""
    options = tilt_options(v, s, prior, new_prior)
    selection = Selection(columns or [], weights, log_weights, standardize, [])
    dialect = make_dialect(sep, decimal, encoding, skip, header)
    source = Source(samples or [], dialect, selection, images=images)
    run_bench(source, options, tilts, points, sigma, out)


@app.command("compile")
def compile_() -> None:
    """Fill the kernel cache, for container images and clusters."""
    from .compile import run_compile

    run_compile()


def main() -> None:
    """Run the command line. A user's mistake gets one message and exit status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *details, **more: tell("warning", message)
            app(prog_name="mcscore")
    except ModuleNotFoundError as error:
        if (package := str(error.name).split(".")[0]) not in _EXTRAS:
            raise
        tell("error", f"this needs {package}; install mcscore with its [{_EXTRAS[package]}] extra")
    except OSError as error:
        tell(
            "error", f"{os.fsdecode(error.filename)}: {error.strerror}" if error.filename else error
        )
    except (ValueError, MemoryError) as error:
        tell("error", error if str(error) else "out of memory")
    sys.exit(2)
