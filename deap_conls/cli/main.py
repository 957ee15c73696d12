"""Arguments and exit codes. A command's code is imported only when it runs, to keep --help quick."""

import argparse
import codecs
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from .. import __version__

NOT_MET, BAD_INPUT, INTERRUPTED = 1, 2, 130
FORMATS = ("text", "sympy", "latex", "numpy", "c", "fortran", "spreadsheet")


def _lines(text: str) -> range:
    if not (match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+)", text)) or int(match[1] or 0) > int(match[2]):
        raise argparse.ArgumentTypeError(
            f"give a number of lines such as 3, or a range such as 3-4, not {text!r}"
        )
    return range(int(match[1] or 1), int(match[2]) + 1)


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _date_format(text: str) -> str:
    codes = re.findall("%[^%]", text)
    if text not in ("duration", "ISO8601") and not (codes and len(set(codes)) == len(codes)):
        raise argparse.ArgumentTypeError(f"give codes of strptime, each once, as in %d/%m/%Y, not {text!r}")
    return text


def _year(text: str) -> int:
    if not re.fullmatch("[12][0-9]{3}", text):
        raise argparse.ArgumentTypeError(f"give a year such as 1950, not {text!r}")
    return int(text)


def _share(text: str) -> float:
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"give a number such as 1e-4 or 0.01%, not {text!r}") from None


def _add_file_options(parser: argparse.ArgumentParser, metavar: str = "FILE", others: str = "") -> None:
    parser.add_argument(
        "file", metavar=metavar, help=f"{others}a table with a header: CSV, TSV, Excel, ODS or Parquet"
    )
    group = parser.add_argument_group("reading the file")
    group.add_argument("--separator", metavar="CHAR", help="between cells (default: detected)")
    group.add_argument(
        "--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark, . or , (default: detected)"
    )
    group.add_argument(
        "--encoding", type=_encoding, help="default: UTF-8, UTF-16 with a byte order mark, or Windows-1252"
    )
    group.add_argument(
        "--skip-rows",
        type=_lines,
        default=range(0),
        metavar="N",
        help="leave out the first N lines, or a range such as 3-4",
    )
    group.add_argument(
        "--missing",
        nargs="+",
        action="extend",
        default=[],
        metavar="CELL",
        help="what marks a gap, such as -99.99",
    )
    group.add_argument(
        "--not-missing",
        nargs="+",
        action="extend",
        type=float,
        default=[],
        metavar="NUMBER",
        help="a number such as -9999 that looks like the mark of a gap, but was measured",
    )
    group.add_argument(
        "--date-format",
        type=_date_format,
        metavar="FORMAT",
        help="such as %%d/%%m/%%Y or %%M:%%S, or 'duration' for times that are no clock's (default: detected)",
    )
    group.add_argument(
        "--first-year",
        type=_year,
        metavar="YEAR",
        help="years of two digits lie in the hundred years from this one",
    )
    group.add_argument(
        "--dates",
        choices=("day-first", "month-first", "year-first"),
        help="how to read 03/04/2024, if no row shows it",
    )
    group.add_argument("--sheet", metavar="NAME", help="of a workbook with several")


def _add_budget(group: "argparse._ActionsContainer", evaluations: int) -> None:
    group.add_argument("--max-time", type=float, metavar="SECONDS", help="a limit on the time of the search")
    group.add_argument(
        "--max-evaluations", type=int, metavar="N", help=f"default without --max-time: {evaluations}"
    )
    group.add_argument("--seed", type=int, dest="random_state", metavar="N", help="default: 0")
    group.add_argument(
        "--jobs", type=int, dest="n_jobs", default=-1, metavar="N", help="cores (default: all)"
    )
    group.add_argument("--checkpoint", metavar="FILE", help="save the run here, and resume from it")


def _add_knowledge(fit: argparse.ArgumentParser) -> None:
    known = fit.add_argument_group("what you already know")
    known.add_argument(
        "--formula",
        metavar="TEXT",
        help="fit this form, and search for none: 'V*S/(K + S)', or a name such as hill",
    )
    known.add_argument(
        "--units",
        nargs="*",
        metavar="COLUMN=UNIT",
        help="make the units agree: these, and those in headers such as 'v [km/h]' or in a row",
    )
    known.add_argument("--target-unit", metavar="UNIT", help="the target's unit, such as kg/m^3")
    known.add_argument(
        "--template", metavar="FORMULA", help="a form with constants and holes, such as 'c*f(T)/(1 + K*p)'"
    )
    known.add_argument(
        "--monotonic",
        nargs="+",
        default=(),
        metavar="COLUMN=up|down",
        help="the formula only rises, or only falls, with this column",
    )
    known.add_argument(
        "--target-bounds",
        metavar="LOW:HIGH",
        help="such as 0:1, or 0: ; write --target-bounds=-1:1 for a minus",
    )
    known.add_argument(
        "--domain",
        nargs="+",
        default=(),
        metavar="COLUMN=LOW:HIGH",
        help="where these hold (default: the data's ranges)",
    )
    known.add_argument(
        "--known-point",
        action="append",
        default=[],
        metavar="COLUMN=X:VALUE",
        help="such as t=0:1.5 or t=0,p=1:0; may repeat",
    )
    known.add_argument("--required", nargs="+", default=(), metavar="COLUMN", help="columns that must appear")


def _add_fit(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    fit = commands.add_parser("fit", help="find a formula for a column of a table", allow_abbrev=False)
    _add_file_options(fit)
    rows = fit.add_argument_group("rows and columns")
    rows.add_argument(
        "--target",
        required=True,
        metavar="COLUMN",
        help="the column to explain, or a formula such as 'log(p)'; cells such as <2 are limits",
    )
    rows.add_argument(
        "--columns", nargs="+", metavar="COLUMN", help="the inputs (default: all but identifiers and dates)"
    )
    rows.add_argument("--exclude", nargs="+", default=(), metavar="COLUMN", help="columns not to use")
    rows.add_argument("--weights", metavar="COLUMN", help="a column of row weights")
    rows.add_argument("--sigma", metavar="COLUMN", help="a column of each row's known standard deviation")
    rows.add_argument(
        "--group", metavar="COLUMN", help="find one form whose constants may differ by this column"
    )
    rows.add_argument(
        "--time",
        metavar="COLUMN",
        help="the noise may be correlated in this order; the last rows are held out",
    )
    rows.add_argument(
        "--sigma-x",
        nargs="+",
        metavar="COLUMN=SIGMA",
        help="an input's standard deviation: a number, a duration such as 12h, or a column",
    )
    rows.add_argument("--classify", action="store_true", help="the target holds classes: find their log-odds")
    rows.add_argument("--drop-missing", action="store_true", help="leave out rows with an empty cell")
    rows.add_argument(
        "--holdout",
        type=float,
        metavar="SHARE",
        help="rows to score on, before the refit on all (default: 0.2, or 0 under 20 rows)",
    )
    _add_knowledge(fit)
    search = fit.add_argument_group("search")
    _add_budget(search, 150000)
    fit.set_defaults(random_state=0)
    search.add_argument(
        "--algorithm",
        choices=("auto", "nsga2", "standard", "offspring_selection", "ffx", "pge"),
        help="auto, the default, is the whole search; any other runs that algorithm alone",
    )
    search.add_argument("--functions", metavar="NAMES", help="such as add,sub,mul,div,exp")
    search.add_argument("--max-length", type=int, metavar="N", help="the most nodes in a tree")
    search.add_argument(
        "--complexity", metavar="MEASURE", help="length (default), recursive, visitation_length, ..."
    )
    search.add_argument(
        "--loss",
        choices=(
            "auto",
            "squared_error",
            "absolute_error",
            "relative_error",
            "robust",
            "robust_relative",
            "huber",
            "quantile",
            "poisson",
        ),
        metavar="NOISE",
        help="%(choices)s (default: auto, which finds the kind of noise)",
    )
    search.add_argument("--quantile", type=float, metavar="SHARE", help="with --loss quantile (default: 0.5)")
    search.add_argument(
        "--costs", nargs="+", metavar="NAME=NODES", help="such as exp=3 sin=5; the others cost 1"
    )
    search.add_argument(
        "--pick",
        choices=("auto", "simplest", "description_length", "aic", "bic", "train_nmse", "loss"),
        help="how the formula is chosen from the front (default: auto)",
    )
    search.add_argument(
        "--start",
        action="append",
        dest="starting_formulas",
        metavar="FORMULA",
        help="a formula to start from, or with --formula a value such as k=0.5; may repeat",
    )
    questions = fit.add_argument_group("further questions")
    questions.add_argument(
        "--compare",
        nargs="+",
        metavar="NAME=FORMULA",
        help="rank your own or standard forms beside the one found",
    )
    questions.add_argument(
        "--suggest", type=int, metavar="N", help="print the N rows that are best measured next"
    )
    questions.add_argument(
        "--candidates", metavar="FILE", help="rows to suggest from (default: any within the data's ranges)"
    )
    output = fit.add_argument_group("output")
    output.add_argument("--output", metavar="FILE", help="save the chosen model as JSON")
    output.add_argument("--front", metavar="FILE", help="save the whole front as JSON")
    output.add_argument("--ensemble", metavar="FILE", help="save an average of diverse good formulas as JSON")
    output.add_argument(
        "--verbose", action="store_true", help="print every digit, every constant and the whole front"
    )
    output.add_argument("--report", metavar="FILE", help="write a self-contained HTML report")
    output.add_argument("--json", action="store_true", help="print the result as JSON")
    output.add_argument("--quiet", action="store_true", help="no progress bar")


def _add_dynamics(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    command = commands.add_parser(
        "dynamics", help="find or fit differential equations for a time series", allow_abbrev=False
    )
    _add_file_options(command)
    command.add_argument("--time", required=True, metavar="COLUMN", help="the column of times or dates")
    command.add_argument(
        "--states", nargs="+", metavar="COLUMN", help="default: all other columns of numbers"
    )
    command.add_argument(
        "--inputs", nargs="+", default=(), metavar="COLUMN", help="quantities that drive the system"
    )
    command.add_argument("--run", metavar="COLUMN", help="tells several runs apart")
    command.add_argument(
        "--order", type=int, choices=(1, 2), default=1, help="of the derivatives (default: 1)"
    )
    command.add_argument(
        "--equations", nargs="+", metavar="STATE=FORMULA", help="fit these, and search for none"
    )
    command.add_argument(
        "--initial",
        nargs="+",
        default=[],
        metavar="STATE=VALUE",
        help="starts that are known: a number or a column",
    )
    command.add_argument(
        "--template", nargs="+", metavar="STATE=FORMULA", help="equations with holes to search, such as f(x)"
    )
    known = command.add_argument_group("with --equations")
    command.add_argument(
        "--initial-time", metavar="TIME", help="when the starts hold (default: the first row or dose)"
    )
    known.add_argument("--doses", metavar="FILE", help="with the time's column, state, amount and any run")
    known.add_argument(
        "--hold", nargs="*", metavar="COLUMN", help="inputs that keep their value until the next row"
    )
    known.add_argument("--by-run", nargs="+", metavar="NAME", help="parameters with a value for each run")
    for flag, metavar, text in (
        ("--observed", "COLUMN=FORMULA", "columns that measure a formula of the states"),
        ("--sigma", "COLUMN=SIGMA", "known standard deviations: a number or a column"),
        ("--start", "NAME=VALUE", "starting values of parameters"),
        ("--bounds", "NAME=LOW:HIGH", "such as k=0: for a positive k"),
        ("--derived", "NAME=FORMULA", "functions of the parameters, with their intervals"),
        ("--compare", "NAME:STATE=FORMULA", "the equations of other systems, to rank beside this one"),
    ):
        known.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=text)
    command.add_argument(
        "--loss",
        choices=(
            "auto",
            "by_state",
            "squared_error",
            "relative_error",
            "robust",
            "robust_relative",
            "poisson",
        ),
        help="the last three only with --equations",
    )
    _add_budget(command, 60000)
    command.add_argument("--functions", metavar="NAMES", help="such as add,sub,mul,div,exp")
    command.add_argument("--output", metavar="FILE", help="save the system as JSON")
    command.add_argument("--report", metavar="FILE", help="write a self-contained HTML report")
    command.add_argument("--quiet", action="store_true", help="no progress bar")


def _add_approximate(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    command = commands.add_parser(
        "approximate",
        help="find a cheap formula with a stated largest error, and write its code",
        allow_abbrev=False,
    )
    _add_file_options(command, "FORMULA|FILE", "the text of a formula, a saved model, or ")
    command.add_argument(
        "--domain",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME=LOW:HIGH[:log]",
        help="the range of each input; for a table, the rows to use",
    )
    command.add_argument("--target", metavar="COLUMN", help="of a table: the column to approximate")
    command.add_argument(
        "--columns", nargs="+", metavar="COLUMN", help="of a table: the inputs (default: all others)"
    )
    command.add_argument(
        "--exclude", nargs="+", default=(), metavar="COLUMN", help="of a table: columns not to use"
    )
    goal = command.add_argument_group("the goal")
    goal.add_argument(
        "--max-error", type=_share, metavar="ERROR", help="find the cheapest formula that keeps it"
    )
    goal.add_argument(
        "--max-cost", type=float, metavar="COST", help="find the most accurate that costs no more"
    )
    goal.add_argument("--error", choices=("relative", "absolute"), help="default: relative")
    goal.add_argument(
        "--norm", choices=("max", "rms"), help="the largest error (default), or its root mean square"
    )
    goal.add_argument(
        "--costs",
        nargs="+",
        default=["time"],
        metavar="COSTS",
        help="time (default), count, or such as div=10 exp=40",
    )
    goal.add_argument("--functions", metavar="NAMES", help="such as add,sub,mul,div,sqrt")
    goal.add_argument(
        "--dtype", choices=("float64", "float32"), help="of the code's arithmetic (default: float64)"
    )
    search = command.add_argument_group("search")
    _add_budget(search, 200000)
    output = command.add_argument_group("output")
    output.add_argument(
        "--code",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="write a .c, .f90 or .py file (default: print C)",
    )
    output.add_argument(
        "--name", default="approximation", help="of the function in the code (default: %(default)s)"
    )
    output.add_argument("--output", metavar="FILE", help="save the model as JSON")
    output.add_argument("--front", metavar="FILE", help="save the whole front as JSON")
    output.add_argument("--report", metavar="FILE", help="write a self-contained HTML report")
    output.add_argument("--quiet", action="store_true", help="no progress bar")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deap-conls",
        description="Symbolic regression: a short formula from a table.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    _add_fit(commands)
    _add_dynamics(commands)
    _add_approximate(commands)

    predict = commands.add_parser("predict", help="apply a saved model to a table", allow_abbrev=False)
    predict.add_argument("model", metavar="MODEL", help="from fit --output, --front or --ensemble")
    _add_file_options(predict)
    predict.add_argument("--output", metavar="FILE", help="write the predictions here, as CSV")
    predict.add_argument(
        "--keep-missing", action="store_true", help="leave the prediction empty where an input is"
    )

    predict.add_argument(
        "--interval",
        type=float,
        metavar="LEVEL",
        help="add bounds that hold this share of new rows, such as 0.9",
    )
    predict.add_argument(
        "--population", action="store_true", help="predict for a typical group, and not for a known one"
    )
    predict.add_argument(
        "--inverse",
        nargs="?",
        const="",
        metavar="COLUMN",
        help="find the input that gives each reading in this column (default: the target's)",
    )
    predict.add_argument(
        "--replicates", type=int, default=1, metavar="N", help="with --inverse: each reading is a mean of N"
    )

    show = commands.add_parser("show", help="print a saved model or front", allow_abbrev=False)
    show.add_argument("model", metavar="MODEL")
    show.add_argument(
        "--format", choices=FORMATS, help="export the model (default: text, or a front's table)"
    )
    for command in (predict, show):
        command.add_argument("--index", type=int, metavar="N", help="the model in this row of a front")

    experiment = commands.add_parser("experiment", help="rerun a table of the thesis", allow_abbrev=False)
    experiment.add_argument(
        "table",
        metavar="TABLE",
        help="3.4, 3.5, 3.8-3.11, 3.13-3.16, 4.4, 4.5, 4.8, 4.9, dominance, discretization or nsga2-conls",
    )
    experiment.add_argument(
        "--problems", nargs="+", default=(), metavar="NAME", help="default: all of the table's"
    )
    experiment.add_argument(
        "--variants", nargs="+", default=(), metavar="NAME", help="default: all of the table's"
    )
    experiment.add_argument("--seeds", type=int, default=5, metavar="N", help="default: 5")
    experiment.add_argument(
        "--data-dir", metavar="FOLDER", help="with tower.csv, chemical.csv and housing.csv"
    )
    experiment.add_argument(
        "--results",
        default="results/thesis",
        metavar="FOLDER",
        help="where runs are stored (default: %(default)s)",
    )
    experiment.add_argument(
        "--jobs", type=int, default=-1, metavar="N", help="processes (default: every core)"
    )
    experiment.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler instead")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"deap-conls: {message}", file=sys.stderr)
            return import_module(f".{options.command}", __package__).run(options)
    except KeyboardInterrupt:
        print("deap-conls: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        cause = (
            f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        print(f"deap-conls: error: {cause}", file=sys.stderr)
        return BAD_INPUT
